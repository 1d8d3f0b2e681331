/* librpma's log callback is variadic, which stable Rust cannot define. */
#include <librpma.h>
#include <stdarg.h>

typedef void sink_fn(enum rpma_log_level level, const char *text);

static sink_fn *sink;

static void forward(enum rpma_log_level level, const char *file, const int line,
		    const char *function, const char *format, ...)
{
	char text[512];
	va_list arguments;

	(void)file, (void)line, (void)function;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	sink(level, text);
}

int librpma_sys_log_to(sink_fn *function)
{
	sink = function;
	return rpma_log_set_function(forward);
}
