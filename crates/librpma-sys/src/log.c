/* librpma's log callback is variadic, which stable Rust cannot define. */
#include "declarations.h"
#include <stdarg.h>
#include <stdio.h>

typedef void sink_fn(rpma_log_level_t level, const char *text);

static sink_fn *sink;

static void forward(rpma_log_level_t level, const char *file, int line, const char *function,
		    const char *format, ...)
{
	char text[512];
	va_list arguments;

	(void)file, (void)line, (void)function;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	sink(level, text);
}

logger *librpma_sys_logger(sink_fn *function)
{
	sink = function;
	return forward;
}
