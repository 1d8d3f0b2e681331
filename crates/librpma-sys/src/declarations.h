/*
 * The part of librpma 1.2 and 1.3 that is used, declared here so that a build needs no librpma.
 * Where its header is installed, the build includes that too, and the compiler compares the two.
 */
#include <stddef.h>
#include <stdint.h>

#ifdef COMPARE_WITH_HEADER
#include <librpma.h>
#define CONSTANT(name, value) _Static_assert((name) == (value), #name)
#define ENUMERATION(name) typedef enum name name##_t
#else
#define CONSTANT(name, value) static const int name = value
#define ENUMERATION(name) typedef int name##_t
struct rpma_conn_private_data {
	void *ptr;
	uint8_t len;
};
#endif

CONSTANT(RPMA_E_UNKNOWN, -100000);
CONSTANT(RPMA_E_PROVIDER, -100002);
CONSTANT(RPMA_E_NOMEM, -100003);
CONSTANT(RPMA_E_INVAL, -100004);
CONSTANT(RPMA_E_NO_COMPLETION, -100005);
CONSTANT(RPMA_F_COMPLETION_ON_ERROR, 1);
CONSTANT(RPMA_F_COMPLETION_ALWAYS, 3);
CONSTANT(RPMA_MR_USAGE_READ_SRC, 1 << 0);
CONSTANT(RPMA_MR_USAGE_READ_DST, 1 << 1);
CONSTANT(RPMA_MR_USAGE_WRITE_SRC, 1 << 2);
CONSTANT(RPMA_MR_USAGE_WRITE_DST, 1 << 3);
CONSTANT(RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY, 1 << 4);
CONSTANT(RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT, 1 << 5);
CONSTANT(RPMA_MR_USAGE_SEND, 1 << 6);
CONSTANT(RPMA_MR_USAGE_RECV, 1 << 7);
CONSTANT(RPMA_CONN_ESTABLISHED, 0);
CONSTANT(RPMA_CONN_CLOSED, 1);
CONSTANT(RPMA_CONN_REJECTED, 3);
CONSTANT(RPMA_CONN_UNREACHABLE, 4);
CONSTANT(RPMA_LOG_LEVEL_ERROR, 1);
CONSTANT(RPMA_LOG_LEVEL_INFO, 4);
CONSTANT(RPMA_LOG_THRESHOLD, 0);

ENUMERATION(rpma_conn_event);
ENUMERATION(rpma_log_level);
ENUMERATION(rpma_log_threshold);

struct ibv_context;
struct ibv_wc;
typedef struct rpma_peer peer;
typedef struct rpma_mr_local local;
typedef struct rpma_mr_remote remote;
typedef struct rpma_conn_cfg config;
typedef struct rpma_conn_req request;
typedef struct rpma_conn connection;
typedef struct rpma_conn_private_data private_data;
typedef struct rpma_ep endpoint;
typedef struct rpma_cq cq;
typedef struct rpma_srq srq;
typedef struct rpma_srq_cfg srq_config;
typedef void logger(rpma_log_level_t, const char *, int, const char *, const char *, ...);

const char *rpma_err_2str(int);
int rpma_log_set_function(logger *);
int rpma_log_set_threshold(rpma_log_threshold_t, rpma_log_level_t);

int rpma_peer_new(struct ibv_context *, peer **);
int rpma_peer_delete(peer **);

int rpma_mr_reg(peer *, void *, size_t, int, local **);
int rpma_mr_dereg(local **);
int rpma_mr_advise(local *, size_t, size_t, int, uint32_t);
int rpma_mr_get_descriptor_size(const local *, size_t *);
int rpma_mr_get_descriptor(const local *, void *);
int rpma_mr_remote_from_descriptor(const void *, size_t, remote **);
int rpma_mr_remote_delete(remote **);

int rpma_srq_cfg_new(srq_config **);
int rpma_srq_cfg_delete(srq_config **);
int rpma_srq_cfg_set_rq_size(srq_config *, uint32_t);
int rpma_srq_cfg_set_rcq_size(srq_config *, uint32_t);
int rpma_srq_new(peer *, srq_config *, srq **);
int rpma_srq_delete(srq **);
int rpma_srq_get_rcq(const srq *, cq **);
int rpma_srq_recv(srq *, local *, size_t, size_t, const void *);

int rpma_conn_cfg_new(config **);
int rpma_conn_cfg_delete(config **);
int rpma_conn_cfg_set_timeout(config *, int);
int rpma_conn_cfg_set_sq_size(config *, uint32_t);
int rpma_conn_cfg_set_rq_size(config *, uint32_t);
int rpma_conn_cfg_set_cq_size(config *, uint32_t);
int rpma_conn_cfg_set_srq(config *, srq *);

int rpma_ep_listen(peer *, const char *, const char *, endpoint **);
int rpma_ep_shutdown(endpoint **);
int rpma_ep_get_fd(const endpoint *, int *);
int rpma_ep_next_conn_req(endpoint *, const config *, request **);

int rpma_conn_req_new(peer *, const char *, const char *, const config *, request **);
int rpma_conn_req_delete(request **);
int rpma_conn_req_get_private_data(const request *, private_data *);
int rpma_conn_req_recv(request *, local *, size_t, size_t, const void *);
int rpma_conn_req_connect(request **, const private_data *, connection **);

int rpma_conn_get_event_fd(const connection *, int *);
int rpma_conn_get_qp_num(const connection *, uint32_t *);
int rpma_conn_get_cq(const connection *, cq **);
int rpma_conn_get_private_data(const connection *, private_data *);
int rpma_conn_next_event(connection *, rpma_conn_event_t *);
int rpma_conn_disconnect(connection *);
int rpma_conn_delete(connection **);

int rpma_read(connection *, local *, size_t, const remote *, size_t, size_t, int, const void *);
int rpma_write(connection *, remote *, size_t, const local *, size_t, size_t, int, const void *);
int rpma_write_with_imm(connection *, remote *, size_t, const local *, size_t, size_t, int, uint32_t, const void *);
int rpma_send(connection *, const local *, size_t, size_t, int, const void *);
int rpma_recv(connection *, local *, size_t, size_t, const void *);

int rpma_cq_get_fd(const cq *, int *);
int rpma_cq_get_wc(cq *, int, struct ibv_wc *, int *);
int rpma_cq_wait(cq *);
