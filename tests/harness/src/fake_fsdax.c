/* Preloaded into fio: any file passes for fsdax, and any card claims on-demand paging. */
#include <linux/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *mmap(void *address, size_t length, int access, int flags, int file, off_t offset)
{
	return (void *)syscall(SYS_mmap, address, length, access, flags & ~MAP_SYNC, file, offset);
}

int rpma_utils_ibv_context_is_odp_capable(void *context, int *is_capable)
{
	(void)context;
	*is_capable = 1;
	return 0;
}
