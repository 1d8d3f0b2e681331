/*
 * Preloaded into fio: makes the guest's software device behave as the card in $STAND_IN does, and
 * appends to card.log what the card is asked to do.
 *
 *   mlx5     reports queues that it cannot make, takes less inline in long ones, has 16 reads in flight
 *   iwarp    has no extended queue pairs and no shared receive queue, and takes 48 bytes inline
 *   paging   pages on demand only for reads and writes, cannot prefetch, and any file passes for fsdax
 *   failing  refuses a queue pair's 21st work request, wherever in a list that is
 *   silent   refuses over 8 bytes inline, and any other queue pair without setting errno
 *   starved  finds no descriptor left as it is opened, which librdmacm reports as ENOENT
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/mman.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* RTLD_NEXT would miss a library that only the plugin has loaded. */
#define REAL(library, name) ((__typeof__(name) *)dlsym(dlopen(library, RTLD_LAZY), #name))
#define CM(name) REAL("librdmacm.so.1", name)

static struct verbs_context real;
static __thread int sent;

static int is(const char *card)
{
	return !strcmp(getenv("STAND_IN"), card);
}

static int log_file(void)
{
	static int file;

	return file ?: (file = open("card.log", O_WRONLY | O_APPEND | O_CREAT, 0600));
}

static int query_device(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			struct ibv_device_attr_ex *all, size_t size)
{
	int status = real.query_device_ex(context, input, all, size);
	struct ibv_device_attr *limits = &all->orig_attr;

	if (is("mlx5")) {
		limits->max_qp_wr = 32768;
		limits->max_qp_rd_atom = limits->max_qp_init_rd_atom = 16;
	} else if (is("iwarp")) {
		limits->max_srq = 0;
		limits->max_cqe = 1000;
	} else if (is("paging")) {
		all->odp_caps.general_caps = IBV_ODP_SUPPORT;
		all->odp_caps.per_transport_caps.rc_odp_caps = IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ;
	}
	return status;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad)
{
	struct ibv_send_wr **rest = &list, *refused;
	struct ibv_qp_init_attr at_creation;
	struct ibv_qp_attr now;
	int requests = 0, inlined = 0, status = 0;

	if (!sent && !REAL("libibverbs.so.1", ibv_query_qp)(qp, &now, IBV_QP_AV, &at_creation))
		dprintf(log_file(), "traffic_class %d\n", now.ah_attr.grh.traffic_class);
	for (; *rest && !(is("failing") && sent == 20); rest = &(*rest)->next, sent++, requests++)
		inlined += !!((*rest)->send_flags & IBV_SEND_INLINE);
	refused = *rest;
	*rest = NULL;
	if (list)
		status = real.context.ops.post_send(qp, list, bad);
	*rest = refused;
	dprintf(log_file(), "doorbells 1\nwork_requests %d\ninline %d\n", requests, inlined);
	if (status || !refused)
		return status;
	*bad = refused;
	return ENOMEM;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	int receives = 0;

	for (struct ibv_recv_wr *request = list; request; request = request->next)
		receives++;
	dprintf(log_file(), "receive_lists 1\nreceives %d\n", receives);
	return real.context.ops.post_recv(qp, list, bad);
}

/* Both back ends find their device with this call. */
int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
	int status;

	if (is("starved")) {
		while (dup(0) >= 0)
			;
		errno = ENOENT;
		return -1;
	}
	status = CM(rdma_bind_addr)(id, address);
	if (!status && id->verbs && id->verbs->ops.post_send != post_send) {
		struct verbs_context *context = verbs_get_ctx(id->verbs);

		real.query_device_ex = context->query_device_ex;
		real.context.ops = id->verbs->ops;
		context->query_device_ex = query_device;
		id->verbs->ops.post_send = post_send;
		id->verbs->ops.post_recv = post_recv;
		if (is("paging"))
			context->advise_mr = NULL;
	}
	return status;
}

static int refuses(struct ibv_qp_cap *asked)
{
	/* A work request takes whole blocks of 64 bytes, and a queue has at most 32768 of them. */
	unsigned int blocks = asked->max_inline_data > 128 ? 8 : 4;

	if (is("silent") && asked->max_inline_data <= 8)
		return 1;
	errno = EINVAL;
	if (is("mlx5"))
		return asked->max_inline_data > 828 || asked->max_send_wr * blocks > 32768;
	return is("silent") || (is("iwarp") && asked->max_inline_data > 48);
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	return refuses(&attributes->cap) ? -1 : CM(rdma_create_qp)(id, pd, attributes);
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attributes)
{
	if (is("iwarp") && attributes->comp_mask != IBV_QP_INIT_ATTR_PD) {
		errno = EOPNOTSUPP;
		return -1;
	}
	return refuses(&attributes->cap) ? -1 : CM(rdma_create_qp_ex)(id, attributes);
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
	if (is("mlx5"))
		parameters->responder_resources = parameters->initiator_depth = 16;
	return CM(rdma_accept)(id, parameters);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t length, uint64_t iova,
				unsigned int access)
{
	if (access & IBV_ACCESS_RELAXED_ORDERING)
		dprintf(log_file(), "relaxed_bytes %zu\n", length);
	return REAL("libibverbs.so.1", ibv_reg_mr_iova2)(pd, start, length, iova, access);
}

void *mmap(void *address, size_t length, int access, int flags, int file, off_t offset)
{
	if (is("paging"))
		flags &= ~MAP_SYNC;
	return (void *)syscall(SYS_mmap, address, length, access, flags, file, offset);
}
