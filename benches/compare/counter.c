/* Preloaded into any verbs program, this counts what it asks of the card, and writes the counts at its exit.
 *
 * The data path is inline in verbs.h and calls through the context's ops, so those are replaced.
 * COUNTER_FILE names the output. COUNTER_TRACEPOINTS is a list such as "syscalls=22 yields=140".
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <linux/perf_event.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOST_TRACEPOINTS 4

static struct ibv_context_ops provider;
static atomic_ulong doorbells, requests, messages, receive_posts, receives, completions, extended;
static struct {
	char name[32];
	int descriptor;
} tracepoints[MOST_TRACEPOINTS];
static int tracepoint_count;

static void *original(const char *name)
{
	/* RTLD_NEXT would miss a library that only a plugin has loaded. */
	return dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), name);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad)
{
	int status = provider.post_send(qp, list, bad);
	struct ibv_send_wr *end = status ? *bad : NULL;

	doorbells += list != end;
	for (; list && list != end; list = list->next) {
		requests++;
		messages += list->opcode == IBV_WR_SEND || list->opcode == IBV_WR_SEND_WITH_IMM ||
			    list->opcode == IBV_WR_SEND_WITH_INV || list->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	}
	return status;
}

static int count_receives(int status, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	struct ibv_recv_wr *end = status ? *bad : NULL;

	receive_posts += list != end;
	for (; list && list != end; list = list->next)
		receives++;
	return status;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	return count_receives(provider.post_recv(qp, list, bad), list, bad);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	return count_receives(provider.post_srq_recv(srq, list, bad), list, bad);
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *found)
{
	int count = provider.poll_cq(cq, most, found);

	/* The others are receives that a disconnection has flushed. */
	for (int index = 0; index < count; index++)
		completions += found[index].status == IBV_WC_SUCCESS;
	return count;
}

/* The kernel counts for this thread and those that it starts, and unlike a tracer it never stops them. */
void open_tracepoints(const char *list)
{
	struct perf_event_attr event = { .type = PERF_TYPE_TRACEPOINT, .size = sizeof event, .inherit = 1 };
	int used;

	for (; list && tracepoint_count < MOST_TRACEPOINTS; list += used) {
		if (sscanf(list, " %31[^=]=%llu%n", tracepoints[tracepoint_count].name, &event.config, &used) != 2)
			return;
		tracepoints[tracepoint_count++].descriptor =
			syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
	}
}

/* Every peer makes a completion queue before its first post, in the thread that does its I/O. */
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *user, struct ibv_comp_channel *channel,
			     int vector)
{
	__typeof__(ibv_create_cq) *create = original("ibv_create_cq");

	if (!provider.post_send) {
		provider = context->ops;
		open_tracepoints(getenv("COUNTER_TRACEPOINTS"));
	}
	if (context->ops.post_send == provider.post_send) {
		context->ops.post_send = post_send;
		context->ops.post_recv = post_recv;
		context->ops.post_srq_recv = post_srq_recv;
		context->ops.poll_cq = poll_cq;
	}
	return create(context, entries, user, channel, vector);
}

/* The ibv_wr_* calls go round the context's ops, so their use is reported. */
struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	__typeof__(ibv_qp_to_qp_ex) *convert = original("ibv_qp_to_qp_ex");
	struct ibv_qp_ex *converted = convert(qp);

	extended += converted != NULL;
	return converted;
}

__attribute__((destructor)) static void write_counts(void)
{
	const char *path = getenv("COUNTER_FILE");
	FILE *file = path && provider.post_send ? fopen(path, "w") : NULL;
	unsigned long long count;

	if (!file)
		return;
	if (!extended)
		fprintf(file, "doorbells %lu\nrequests %lu\nmessages %lu\n", doorbells, requests, messages);
	fprintf(file, "receive_posts %lu\nreceives %lu\ncompletions %lu\n", receive_posts, receives, completions);
	for (int index = 0; index < tracepoint_count; index++)
		if (read(tracepoints[index].descriptor, &count, sizeof count) == sizeof count)
			fprintf(file, "%s %llu\n", tracepoints[index].name, count);
	fclose(file);
}
