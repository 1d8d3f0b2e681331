"""The counter, on a stand-in for libibverbs, and the table that is made of its counts."""

import tempfile
import unittest
from dataclasses import dataclass
from pathlib import Path

import counts
import fio
import perftest
from child import RunFailed, output_of
from rig import Counting, Figures, Rig
from row import Check, Row
from tables import section
from test_figures import BANDWIDTH, WORK, fio_output

# The provider refuses a read, and gives two completions of which one was flushed.
LIBRARY = """
#include <infiniband/verbs.h>
static int send_list(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
    for (; wr; wr = wr->next)
        if (wr->opcode == IBV_WR_RDMA_READ) return *bad = wr, 1;
    return 0;
}
static int receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) { return 0; }
static int share(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) { return 0; }
static int poll_two(struct ibv_cq *cq, int most, struct ibv_wc *wc) {
    wc[0].status = IBV_WC_SUCCESS, wc[1].status = IBV_WC_WR_FLUSH_ERR;
    return 2;
}
struct ibv_context card = {
    .ops = { .post_send = send_list, .post_recv = receive, .post_srq_recv = share, .poll_cq = poll_two } };
struct ibv_cq *ibv_create_cq(struct ibv_context *c, int n, void *u, struct ibv_comp_channel *h, int v) { return 0; }
struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return (void *)qp; }
"""
# Set-up is a refused post and one that is refused part-way. Each batch is 16 writes and a send.
PROGRAM = """
#include <infiniband/verbs.h>
#include <stdlib.h>
extern struct ibv_context card;
int main(int count, char **arguments) {
    struct ibv_qp qp = { .context = &card };
    struct ibv_srq srq = { .context = &card };
    struct ibv_cq cq = { .context = &card };
    struct ibv_send_wr sends[17] = { [16].opcode = IBV_WR_SEND }, *bad;
    struct ibv_send_wr read = { .opcode = IBV_WR_RDMA_READ }, write = { .next = &read };
    struct ibv_recv_wr last = { 0 }, first = { .next = &last }, *refused;
    struct ibv_wc found[2];
    for (int index = 0; index < 16; index++) sends[index].next = &sends[index + 1];
    ibv_create_cq(&card, 1, 0, 0, 0), ibv_create_cq(&card, 1, 0, 0, 0);
    if (count > 2) ibv_qp_to_qp_ex(&qp);
    if (!ibv_post_send(&qp, &read, &bad) || !ibv_post_send(&qp, &write, &bad)) return 1;
    for (int left = atoi(arguments[1]); left; left -= 16) {
        ibv_post_send(&qp, sends, &bad);
        ibv_post_recv(&qp, &first, &refused), ibv_post_srq_recv(&srq, &first, &refused);
        ibv_poll_cq(&cq, 2, found);
    }
}
"""


@dataclass(frozen=True)
class StandIn:
    """Its server has an extended queue pair."""

    def measure(self, rig: Rig) -> Figures:
        assert rig.counting
        command = [str(rig.scratch / "program"), str(rig.counting.ios)]
        for end, more in (("client", []), ("server", ["extended"])):
            with rig.start(end, command + more, 1, {}) as child:
                child.finish()
        return {}


class Counter(unittest.TestCase):
    rig: Rig

    @classmethod
    def setUpClass(cls) -> None:
        at = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        (at / "library.c").write_text(LIBRARY)
        (at / "program.c").write_text(PROGRAM)
        library = ["-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1", f"{at}/library.c"]
        output_of("cc", *library, "-o", f"{at}/libibverbs.so.1")
        program = [f"{at}/program.c", f"{at}/libibverbs.so.1", "-Wl,-rpath,$ORIGIN"]
        output_of("cc", *program, "-o", f"{at}/program")
        counter = counts.build_counter(at)
        cls.rig = Rig(Path(), Path(), None, 1, at, iter([]), counter=counter)

    def test_only_what_the_card_took_is_counted(self) -> None:
        client = counts.Counted(StandIn()).count(self.rig, 16)["client"]
        self.assertEqual((client["doorbells"], client["requests"]), (2, 18))

    def test_set_up_is_taken_out(self) -> None:
        figures = counts.Counted(StandIn()).measure(self.rig)
        names = list(counts.COLUMNS)[:6]
        per_batch = [16 * figures[f"client {name}"] for name in names]
        self.assertEqual(per_batch, [1, 17, 1, 2, 4, 1])

    def test_extended_posts_are_not_given_as_none(self) -> None:
        figures = counts.Counted(StandIn()).measure(self.rig)
        check = Check("x client doorbells", None, 0.15, 1 / 16, "<")
        row = Row("rdma-x", "", "", {"x": StandIn()}, [check], counts.UNIT)
        samples = {f"x {name}": [value] for name, value in figures.items()}
        text = " ".join(section("", "", [(row, samples)]).split())
        self.assertIn("| client | 0.0625 | 1.0625 | 0.0625 | 0.125 |", text)
        self.assertIn(f"| server |{' not counted |' * 3} 0.125 |", text)
        self.assertIn("| < 0.15: met | ≤ 0.0625: met |", text)

    def test_an_end_that_left_no_counts_is_an_error(self) -> None:
        with self.assertRaisesRegex(RunFailed, "left no counts"):
            counts.take_counts(self.rig.scratch / "absent")


class Lengths(unittest.TestCase):
    def test_fio_must_do_the_number_asked_for(self) -> None:
        self.assertEqual(fio.rate(fio_output(64 * 4096), WORK, Counting(64, "")), 128)
        with self.assertRaisesRegex(RunFailed, "did 65 I/Os, not 64"):
            fio.rate(fio_output(65 * 4096), WORK, Counting(64, ""))

    def test_so_must_perftest(self) -> None:
        self.assertTrue(perftest.has_done(BANDWIDTH, 4096, 9072))
        self.assertFalse(perftest.has_done(BANDWIDTH, 4096, 907))
