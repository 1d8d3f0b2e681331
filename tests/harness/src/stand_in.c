/*
 * Preloaded into fio: makes the guest's software device behave as the words in $STAND_IN say, and
 * appends to card.log what the card is asked to do.
 *
 * The families of cards, with their limits in `families` below:
 *   mlx5     reports queues that it cannot make, and takes less inline in long ones
 *   bnxt_re  sets no errno for a queue pair that it refuses, and refuses a path above its port's MTU
 *   irdma    has no shared receive queue, sends a write's first element even if that is not counted,
 *            calls a write's immediate a plain receive, and ignores the ACK timeout
 *   cxgb4    tells nothing of a queue pair, and reads the first elements of any two requests
 *   iwarp    an older card, with short completion queues and no shared receive queue
 *
 * Mishaps, which may be added to those:
 *   paging   pages on demand only for reads and writes, cannot prefetch, and any file passes for fsdax
 *   failing  refuses a queue pair's 21st work request, wherever in a list that is
 *   stopping refuses receives after the 20th work request, as cxgb4 does once the peer has gone
 *   faulty   fails every send completion, with the vendor's code 0x88
 *   fatal    drops a thread's writes from the 21st on, and tells only other threads, by an event
 *   late     holds a shared receive for each connection, until a moment after its end
 *   moving   gives every connection and listener changes of address, as a bond's failover does
 *   pausing  holds a client up for 10 seconds, when its first write has been answered
 *   silent   refuses over 8 bytes inline, and any other queue pair without setting errno
 *   starved  finds no descriptor left as it is opened, which librdmacm reports as ENOENT
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/mman.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* RTLD_NEXT would miss a library that only the plugin has loaded. */
#define REAL(library, name) ((__typeof__(name) *)dlsym(dlopen(library, RTLD_LAZY), #name))
#define CM(name) REAL("librdmacm.so.1", name)
#define VERBS(name) REAL("libibverbs.so.1", name)
#define EACH(item, array) \
	for (__typeof__(*array) *item = array; item < array + sizeof(array) / sizeof(*array); item++)

static const struct family {
	const char *name;
	unsigned int vendor, inline_size;
	int work_requests, reads_served, reads_started, vectors, has_srq, has_extended_qp;
} families[] = {
	{ "mlx5", 0x02c9, 828, 32768, 16, 16, 63, 1, 1 },
	{ "bnxt_re", 0x14e4, 96, 65407, 126, 126, 8, 1, 0 },
	{ "irdma", 0x8086, 101, 4063, 127, 255, 8, 0, 0 },
	{ "cxgb4", 0x1425, 280, 8159, 32, 32, 8, 1, 0 },
	{ "iwarp", 0x8086, 48, 2046, 63, 127, 1, 0, 0 },
};

static struct verbs_context real;
/* Work requests, and the posts that began with a read or a write of data. */
static __thread int sent, written;

static int is(const char *word)
{
	return !!strstr(getenv("STAND_IN"), word);
}

static const struct family *family(void)
{
	EACH(it, families)
		if (is(it->name))
			return it;
	return NULL;
}

static int log_file(void)
{
	static int file;

	return file ?: (file = open("card.log", O_WRONLY | O_APPEND | O_CREAT, 0600));
}

/* Events that the guest's device never raises. They make their descriptor look readable. */

static struct event {
	/* A change of address has an id, and an asynchronous event has a queue pair. */
	struct rdma_cm_id *id;
	struct ibv_qp *qp;
	enum ibv_event_type type;
	pid_t hidden_from;
} events[64];
static pthread_mutex_t events_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread struct rdma_cm_event address_change;
static __thread struct ibv_async_event *made_up;
static __thread struct rdma_cm_id *listener;

static void raise_event(struct event event)
{
	pthread_mutex_lock(&events_lock);
	EACH(it, events)
		if (!it->id && !it->qp) {
			*it = event;
			break;
		}
	pthread_mutex_unlock(&events_lock);
}

/* Whether an event waits on this descriptor. If `taken` is given, it gets the event. */
static int find_event(int descriptor, struct event *taken)
{
	int found = 0;

	pthread_mutex_lock(&events_lock);
	EACH(it, events) {
		found = it->id ? it->id->channel->fd == descriptor :
			it->qp && it->qp->context->async_fd == descriptor && it->hidden_from != gettid();
		if (found && taken) {
			*taken = *it;
			*it = (struct event){ 0 };
		}
		if (found)
			break;
	}
	pthread_mutex_unlock(&events_lock);
	return found;
}

static void forget_events(const void *subject)
{
	pthread_mutex_lock(&events_lock);
	EACH(it, events)
		if (it->id == subject || it->qp == subject)
			*it = (struct event){ 0 };
	pthread_mutex_unlock(&events_lock);
}

static void change_address(struct rdma_cm_id *id)
{
	if (id && is("moving"))
		raise_event((struct event){ .id = id });
}

int ppoll(struct pollfd *watched, nfds_t count, const struct timespec *limit, const sigset_t *mask)
{
	static __typeof__(ppoll) *next;
	int ready = 0;

	for (nfds_t index = 0; index < count; index++) {
		watched[index].revents = find_event(watched[index].fd, NULL) ? POLLIN : 0;
		ready += !!watched[index].revents;
	}
	next = next ?: dlsym(RTLD_NEXT, "ppoll");
	return ready ?: next(watched, count, limit, mask);
}

/* What this thread's epoll sets hold, by descriptor. */
static __thread struct { int set; struct epoll_event event; } members[1024];

int epoll_ctl(int set, int operation, int descriptor, struct epoll_event *event)
{
	static __typeof__(epoll_ctl) *next;

	if ((size_t)descriptor < sizeof(members) / sizeof(*members)) {
		members[descriptor].set = operation == EPOLL_CTL_DEL ? 0 : set;
		if (operation != EPOLL_CTL_DEL)
			members[descriptor].event = *event;
	}
	next = next ?: dlsym(RTLD_NEXT, "epoll_ctl");
	return next(set, operation, descriptor, event);
}

int epoll_wait(int set, struct epoll_event *found, int room, int limit)
{
	static __typeof__(epoll_wait) *next;
	int ready = 0;

	EACH(it, members)
		if (it->set == set && ready < room && find_event(it - members, NULL))
			found[ready++] = (struct epoll_event){ .events = EPOLLIN, .data = it->event.data };
	next = next ?: dlsym(RTLD_NEXT, "epoll_wait");
	return ready ?: next(set, found, room, limit);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct event taken;

	while (!find_event(context->async_fd, &taken)) {
		if (VERBS(ibv_get_async_event)(context, event))
			return -1;
		/* Newer Soft-RoCE reports the last receive at once, and knows of none that is held. */
		if (!is("late") || event->event_type != IBV_EVENT_QP_LAST_WQE_REACHED)
			return 0;
		VERBS(ibv_ack_async_event)(event);
	}
	*event = (struct ibv_async_event){ .element.qp = taken.qp, .event_type = taken.type };
	made_up = event;
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	if (event != made_up)
		VERBS(ibv_ack_async_event)(event);
	made_up = NULL;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	struct event taken;
	int status;

	if (find_event(channel->fd, &taken)) {
		address_change = (struct rdma_cm_event){ .id = taken.id, .event = RDMA_CM_EVENT_ADDR_CHANGE };
		*event = &address_change;
		dprintf(log_file(), "address_changes 1\n");
		return 0;
	}
	status = CM(rdma_get_cm_event)(channel, event);
	if (!status && (*event)->event == RDMA_CM_EVENT_ESTABLISHED) {
		change_address((*event)->id);
		change_address(listener);
	}
	return status;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	return event == &address_change ? 0 : CM(rdma_ack_cm_event)(event);
}

/* The shared receive that a connection holds, as for a message that has half arrived. */

static __thread struct held {
	struct ibv_qp *qp;
	uint64_t receive;
	double due;
} held[16];
/* Taken out of the queue ahead of time, since even a connection that sends nothing is to hold one. */
static __thread uint64_t spare[8];
static __thread unsigned int spares;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	for (; list && is("late") && spares < sizeof(spare) / sizeof(*spare); list = list->next)
		spare[spares++] = list->wr_id;
	return list ? real.context.ops.post_srq_recv(srq, list, bad) : 0;
}

static void hold_receive(struct ibv_qp *qp)
{
	EACH(it, held)
		if (!it->qp && qp->srq && spares) {
			*it = (struct held){ .qp = qp, .receive = spare[--spares] };
			return;
		}
}

static int release_receive(struct ibv_cq *cq, struct ibv_wc *completion)
{
	EACH(it, held)
		if (it->qp && it->qp->recv_cq == cq && it->due && now() >= it->due) {
			*completion = (struct ibv_wc){ .wr_id = it->receive, .qp_num = it->qp->qp_num,
						       .status = IBV_WC_WR_FLUSH_ERR };
			raise_event((struct event){ .qp = it->qp, .type = IBV_EVENT_QP_LAST_WQE_REACHED });
			dprintf(STDERR_FILENO, "stand-in: a held receive was returned\n");
			it->qp = NULL;
			return 1;
		}
	return 0;
}

/* The provider's calls. */

static int query_device(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			struct ibv_device_attr_ex *all, size_t size)
{
	int status = real.query_device_ex(context, input, all, size);
	struct ibv_device_attr *limits = &all->orig_attr;
	const struct family *card = family();

	if (card) {
		limits->vendor_id = card->vendor;
		limits->max_qp_wr = card->work_requests;
		limits->max_qp_rd_atom = card->reads_served;
		limits->max_qp_init_rd_atom = card->reads_started;
		limits->max_srq *= card->has_srq;
	}
	if (is("iwarp"))
		limits->max_cqe = 1000;
	if (is("paging")) {
		all->odp_caps.general_caps = IBV_ODP_SUPPORT;
		all->odp_caps.per_transport_caps.rc_odp_caps = IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ;
	}
	return status;
}

static void examine(struct ibv_send_wr *request)
{
	int has_element = request->sg_list && (request->sg_list->addr || request->sg_list->length);
	int is_write = request->opcode == IBV_WR_RDMA_WRITE;

	if (is_write && !request->num_sge)
		dprintf(log_file(), "probes 1\n");
	if ((has_element && !request->num_sge) ||
	    (request->imm_data && request->opcode != IBV_WR_RDMA_WRITE_WITH_IMM))
		dprintf(log_file(), "leftovers 1\n");
	if (is("irdma") && is_write && has_element)
		request->num_sge = 1;
	if (is("cxgb4") && is_write && request->next && !request->sg_list)
		abort();
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad)
{
	struct ibv_send_wr **rest = &list, *refused;
	struct ibv_qp_init_attr at_creation;
	struct ibv_qp_attr now;
	int requests = 0, inlined = 0, status = 0;

	if (list->opcode != IBV_WR_SEND && list->num_sge && written++ == 20 && is("fatal"))
		raise_event((struct event){ .qp = qp, .type = IBV_EVENT_QP_ACCESS_ERR, .hidden_from = gettid() });
	if (written > 20 && is("fatal"))
		return 0;
	if (!sent && !VERBS(ibv_query_qp)(qp, &now, IBV_QP_AV | IBV_QP_TIMEOUT, &at_creation))
		dprintf(log_file(), "traffic_class %d\nack_exponent %d\n", now.ah_attr.grh.traffic_class, now.timeout);
	for (; *rest && !(is("failing") && sent == 20); rest = &(*rest)->next, sent++, requests++) {
		inlined += !!((*rest)->send_flags & IBV_SEND_INLINE);
		examine(*rest);
	}
	refused = *rest;
	*rest = NULL;
	if (list)
		status = real.context.ops.post_send(qp, list, bad);
	*rest = refused;
	dprintf(log_file(), "doorbells 1\nwork_requests %d\ninline %d\n", requests, inlined);
	/* mlx5 hands a request over with the doorbell if it comes alone, and fits 256 bytes with its headers. */
	if (requests == 1 && (!inlined || list->sg_list->length + (list->opcode == IBV_WR_SEND ? 20 : 36) <= 256))
		dprintf(log_file(), "blueflame 1\n");
	if (status || !refused)
		return status;
	*bad = refused;
	return ENOMEM;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	static __thread int has_paused;
	int receives = 0;

	if (is("pausing") && written && !has_paused++)
		sleep(10);
	if (is("stopping") && sent >= 20) {
		*bad = list;
		return -EINVAL;
	}
	for (struct ibv_recv_wr *request = list; request; request = request->next)
		receives++;
	dprintf(log_file(), "receive_lists 1\nreceives %d\n", receives);
	return real.context.ops.post_recv(qp, list, bad);
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
	int count = release_receive(cq, completions);

	if (count)
		return count;
	count = real.context.ops.poll_cq(cq, most, completions);
	for (struct ibv_wc *it = completions; it < completions + count; it++) {
		if (is("irdma") && it->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
			it->opcode = IBV_WC_RECV;
		if (is("faulty") && !it->status && !(it->opcode & IBV_WC_RECV)) {
			it->status = IBV_WC_REM_ACCESS_ERR;
			it->vendor_err = 0x88;
		}
	}
	return count;
}

/* The libraries' calls. Both back ends find their device with this one. */

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	int status;

	if (is("starved")) {
		while (dup(0) >= 0)
			;
		errno = ENOENT;
		return -1;
	}
	status = CM(rdma_bind_addr)(id, address);
	pthread_mutex_lock(&lock);
	if (!status && id->verbs && id->verbs->ops.post_send != post_send) {
		struct verbs_context *context = verbs_get_ctx(id->verbs);

		real.query_device_ex = context->query_device_ex;
		real.context.ops = id->verbs->ops;
		context->query_device_ex = query_device;
		id->verbs->ops.post_send = post_send;
		id->verbs->ops.post_recv = post_recv;
		id->verbs->ops.post_srq_recv = post_srq_recv;
		id->verbs->ops.poll_cq = poll_cq;
		if (family())
			id->verbs->num_comp_vectors = family()->vectors;
		if (is("paging"))
			context->advise_mr = NULL;
	}
	pthread_mutex_unlock(&lock);
	return status;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *user,
			     struct ibv_comp_channel *channel, int vector)
{
	dprintf(log_file(), "vector_%d 1\n", vector);
	errno = EINVAL;
	if (vector >= context->num_comp_vectors)
		return NULL;
	errno = 0;
	return VERBS(ibv_create_cq)(context, entries, user, channel, family() ? 0 : vector);
}

static int refuses(const struct ibv_qp_cap *asked)
{
	/* On mlx5 a work request takes whole blocks of 64 bytes, and a queue has at most 32768 of them. */
	unsigned int blocks = asked->max_inline_data > 128 ? 8 : 4;
	int is_refused = is("silent") || (family() && asked->max_inline_data > family()->inline_size) ||
			 (is("mlx5") && asked->max_send_wr * blocks > 32768);

	if (is_refused && !is("bnxt_re") && !(is("silent") && asked->max_inline_data <= 8))
		errno = EINVAL;
	return is_refused;
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	return refuses(&attributes->cap) ? -1 : CM(rdma_create_qp)(id, pd, attributes);
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attributes)
{
	if (family() && !family()->has_extended_qp && attributes->comp_mask != IBV_QP_INIT_ATTR_PD) {
		errno = EOPNOTSUPP;
		return -1;
	}
	return refuses(&attributes->cap) ? -1 : CM(rdma_create_qp_ex)(id, attributes);
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
	EACH(it, held)
		if (it->qp && it->qp == id->qp) {
			dprintf(STDERR_FILENO, "stand-in: a held receive was lost\n");
			it->qp = NULL;
		}
	forget_events(id->qp);
	CM(rdma_destroy_qp)(id);
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
	forget_events(id);
	return CM(rdma_destroy_id)(id);
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *now, int mask, struct ibv_qp_init_attr *at_creation)
{
	int status = VERBS(ibv_query_qp)(qp, now, mask, at_creation);

	/* Soft-RoCE rounds it up to a power of two. */
	if (family() && now->max_rd_atomic > family()->reads_served)
		now->max_rd_atomic = family()->reads_served;
	if (is("irdma"))
		now->timeout = 0;
	if (is("cxgb4"))
		*now = (struct ibv_qp_attr){ .qp_state = now->qp_state };
	return status;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int option, void *value, size_t length)
{
	if (is("irdma") && level == RDMA_OPTION_ID && option == RDMA_OPTION_ID_ACK_TIMEOUT)
		return 0;
	return CM(rdma_set_option)(id, level, option, value, length);
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	listener = id;
	return CM(rdma_listen)(id, backlog);
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
	change_address(id);
	return CM(rdma_connect)(id, parameters);
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
	struct ibv_port_attr port;

	if (is("bnxt_re") && id->route.path_rec &&
	    !VERBS(ibv_query_port)(id->verbs, id->port_num, (void *)&port) &&
	    id->route.path_rec->mtu > port.active_mtu) {
		errno = EINVAL;
		return -1;
	}
	if (family())
		parameters->responder_resources = parameters->initiator_depth = family()->reads_served;
	hold_receive(id->qp);
	return CM(rdma_accept)(id, parameters);
}

int rdma_disconnect(struct rdma_cm_id *id)
{
	EACH(it, held)
		if (it->qp && it->qp == id->qp && !it->due)
			it->due = now() + 0.25;
	return CM(rdma_disconnect)(id);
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

void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));
