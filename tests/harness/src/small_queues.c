/* Preloaded into fio: the card refuses queues that are within the limit that it reports, as mlx5 does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <rdma/rdma_cma.h>

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attributes)
{
	void *library = dlopen("librdmacm.so.1", RTLD_LAZY);
	__typeof__(rdma_create_qp_ex) *create = dlsym(library, "rdma_create_qp_ex");

	if (attributes->cap.max_send_wr > 100) {
		errno = EINVAL;
		return -1;
	}
	return create(id, attributes);
}
