//! Cuts the power of the guest's disks in mid-run, and looks for every acknowledged byte on them.
//!
//! Each workload has a disk of its own, or one's flushes would save another's writes.

use harness::{Lab, Outcome, guest, wait_until};
use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
};

/// The size of each disk. No job can get round it before the cut, so no block is written twice.
const DISK: u64 = 1 << 30;
const BLOCK: u64 = 4096;
/// No whole number of sectors, as is usual in a log.
const RECORD: u64 = 1000;
const SYNCS_DEPTH: usize = 8;
const MARK: &str = "kept";

const LONE: Disk = Disk("vdb");
const DEEP: Disk = Disk("vdc");
const SYNCS: Disk = Disk("vdd");
const LOG: Disk = Disk("vde");
const NEVER: Disk = Disk("vdf");

/// One of those that `LAB_CUTS` gives the guest. Its client has the same name.
#[derive(Clone, Copy)]
struct Disk(&'static str);

impl Disk {
    fn bytes_taken(self) -> u64 {
        let statistics = fs::read_to_string(format!("/sys/block/{}/stat", self.0)).unwrap();
        let sectors = statistics.split_whitespace().nth(6).unwrap();
        512 * sectors.parse::<u64>().unwrap()
    }

    fn cut(self) {
        fs::write(format!("/run/lab/{}.cut", self.0), "").unwrap();
    }

    /// What has survived the cut.
    fn image(self) -> File {
        let dead = format!("/run/lab/{}.dead", self.0);
        wait_until("the cut", || Path::new(&dead).exists().then_some(()));
        File::open(format!("/run/lab/{}", self.0)).unwrap()
    }

    /// How many of these writes have any byte missing from the image.
    fn lost(self, offsets: &[u64], length: u64) -> usize {
        let (image, mut found) = (self.image(), vec![0; length as usize]);
        let is_lost = |offset: &u64| {
            image.read_exact_at(&mut found, *offset).unwrap();
            let pattern = [MARK.as_bytes(), &offset.to_le_bytes()].concat();
            !(found.chunks(pattern.len())).all(|piece| pattern.starts_with(piece))
        };
        offsets.iter().copied().filter(is_lost).count()
    }

    /// The offsets of the writes that the client's fio saw complete.
    fn completed(self, clients: &Outcome, length: u64) -> Vec<u64> {
        let log = clients.file(&format!("{}_lat.log", self.0));
        let offset = |line: &str| line.split(", ").nth(4).unwrap().parse().unwrap();
        let offsets = Vec::from_iter(log.lines().map(offset));
        assert_eq!(offsets.len() as u64 * length, clients.job(self.0).written());
        offsets
    }

    /// The offsets of all the writes that it issued, in order.
    fn issued(self, clients: &Outcome) -> Vec<u64> {
        Vec::from_iter(clients.writes(self.0).iter().map(|write| write.start))
    }

    /// Those of them that came before a sync that completed.
    fn synced(self, clients: &Outcome) -> Vec<u64> {
        // fio also counts the syncs that were in flight at the cut.
        let counted = clients.job(self.0).count("sync.lat_ns.N") as usize;
        let log = clients.file(&format!("{}.iolog", self.0));
        let before = log
            .split(" sync ")
            .take(counted.saturating_sub(SYNCS_DEPTH));
        let writes = before.map(|part| part.matches(" write ").count()).sum();
        self.issued(clients)[..writes].to_vec()
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_power_cut_loses_no_acknowledged_write_on_rdma() {
    guest::require();
    let lab = Lab::alone();
    let (servers, clients) = run_until_cut(
        &lab,
        &[
            (LONE, "iodepth=1"),
            (DEEP, "iodepth=32"),
            (
                SYNCS,
                &format!("iodepth={SYNCS_DEPTH} persist=fsync fsync=16"),
            ),
            (LOG, &format!("iodepth=8 append_log=1 rw=write bs={RECORD}")),
            (NEVER, "iodepth=8 persist=never"),
        ],
    );

    let records = LOG.completed(&clients, RECORD);
    let acknowledged = [
        (LONE, &LONE.completed(&clients, BLOCK)[..], BLOCK),
        (DEEP, &DEEP.completed(&clients, BLOCK)[..], BLOCK),
        (SYNCS, &SYNCS.synced(&clients)[..], BLOCK),
        (LOG, &records[..], RECORD),
    ];
    let counts =
        acknowledged.map(|(disk, all, length)| (disk.0, disk.lost(all, length), all.len()));
    assert!(
        counts.iter().all(|&(_, lost, all)| lost == 0 && all > 0),
        "each disk, its lost writes and its acknowledged ones: {counts:?}"
    );

    let counter = |disk: Disk, name| servers.report(disk.0).counter(name);
    assert!(counter(LONE, "synced_writes") > 0 && counter(LONE, "disk_flushes") == 0);
    assert!(counter(DEEP, "disk_flushes") > 0);

    let mut tail = [0; 8];
    LOG.image().read_exact_at(&mut tail, DISK - BLOCK).unwrap();
    let (tail, issued) = (u64::from_le_bytes(tail), LOG.issued(&clients));
    let last = *records.iter().max().unwrap();
    assert!(
        tail % RECORD == 0 && last < tail && tail <= issued.len() as u64 * RECORD,
        "the tail is {tail}, after an acknowledged record at {last}"
    );
    assert_eq!(LOG.lost(&issued[..(tail / RECORD) as usize], RECORD), 0);

    // Otherwise the cut would prove nothing.
    let unflushed = NEVER.completed(&clients, BLOCK);
    assert!(NEVER.lost(&unflushed, BLOCK) > 0);
}

/// Gives the outcomes of the servers and of the clients.
fn run_until_cut(lab: &Lab, workloads: &[(Disk, &str)]) -> (Outcome, Outcome) {
    let pair = |&(Disk(name), options): &(Disk, &str)| {
        let (server, client) = lab.pair();
        let [server, client] =
            [server, client].map(|job| job.named(name).without("size").with("busy_wait_polling=0"));
        let client = (client.traced())
            .set("verify_pattern", format!("\"{MARK}\"%o"))
            .with("write_lat_log={name} log_offset=1 per_job_logs=0")
            .with("rw=randwrite bs=4k")
            .with(options);
        (server.set("filename", format!("/dev/{name}")), client)
    };
    let (servers, clients): (Vec<_>, Vec<_>) = workloads.iter().map(pair).unzip();
    let mut servers = lab.fio(servers).start();
    servers.wait_for_count("listening on", workloads.len());
    let mut clients = lab.fio(clients).start();

    let mut powered = Vec::from_iter(workloads.iter().map(|(disk, _)| *disk));
    wait_until("writes on every disk", || {
        assert!(clients.is_running());
        let (due, rest) = (powered.iter()).partition(|disk| disk.bytes_taken() > 200 * BLOCK);
        powered = rest;
        due.into_iter().for_each(Disk::cut);
        powered.is_empty().then_some(())
    });

    let cause = "Input/output error";
    let [servers, clients] = [servers, clients].map(|fio| fio.finish().failed_with(&[cause]));
    for (Disk(name), _) in workloads {
        servers.assert_said(name, &[cause]);
        clients.assert_said(name, &[cause]);
    }
    (servers, clients)
}
