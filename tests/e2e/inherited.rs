//! A server ignores the workload that it inherits from `[global]`. `make compat` runs this too.

use harness::{Fio, Job, KIB, Lab};

/// Each would end, stall, crash or falsify a server that obeyed it, or changes how fio drives one.
const WORKLOADS: [&str; 29] = [
    "rw=randrw rwmixread=30 bs=4k,8k",
    "rw=trimwrite",
    "rw=randwrite bssplit=512/50:16k/50 random_distribution=zipf:1.2",
    "rw=write:4k blockalign=8k bs_unaligned",
    "rw=randwrite random_generator=lfsr percentage_random=50",
    "io_size=4k number_ios=1 loops=3",
    "offset=4k offset_increment=1g fill_device=1",
    "verify=crc32c verify_backlog=1 verify_async=2",
    "verify=pattern verify_pattern=%o verify_only",
    "verify=md5 experimental_verify=1 trim_percentage=50 trim_backlog=1",
    "rate=4k rate_min=4k rate_cycle=1",
    "rate_iops=1 rate_iops_min=1 rate_process=poisson",
    "ramp_time=1h",
    "thinktime=1h",
    "thinktime=1h thinktime_spin=10",
    "latency_target=1 latency_window=1 max_latency=1",
    "fsync=1 fdatasync=1 end_fsync=1 fsync_on_close=1",
    "sync_file_range=write:1 write_barrier=1 sync=1",
    "iodepth=16 iodepth_batch=8 iodepth_low=4 iodepth_batch_complete_min=4",
    "iodepth_batch_complete_min=0 serialize_overlap=1",
    "io_submit_mode=offload",
    "zonemode=strided zonesize=16k zoneskip=1g",
    "zonemode=zbd zonesize=64k",
    "refill_buffers buffer_compress_percentage=50 dedupe_percentage=50",
    "pre_read=1 invalidate=1 create_on_open=1 unlink=1 lockfile=exclusive",
    "block_error_percentiles=1",
    "gtod_reduce=1",
    "continue_on_error=all direct=1 iomem=mmap",
    "write_lat_log={name} write_iops_log={name} log_avg_msec=1 write_iolog={name}.iolog",
];

pub fn servers_ignore_every_workload(lab: &Lab, choose_fio: impl Fn(Fio) -> Fio) {
    let (mut jobs, mut clients) = (Vec::new(), Vec::new());
    for (index, workload) in WORKLOADS.into_iter().enumerate() {
        let (server, client) = lab.pair();
        // An option in [global] means just what it means in the job's own section.
        jobs.push(server.named(format!("server{index}")).with(workload));
        clients.push(client.with("size=32k iodepth=2"));
    }
    let quiet = |job: Job| job.without("report_file").with("busy_wait_polling=0");
    let jobs = jobs.into_iter().chain(clients).map(quiet);
    let run = choose_fio(lab.fio(jobs)).run().succeeded();
    for (index, workload) in WORKLOADS.into_iter().enumerate() {
        let server = run.job(&format!("server{index}"));
        let counts = (server.written(), server.read());
        assert_eq!(counts, (32 * KIB, 0), "{workload}");
    }
}
