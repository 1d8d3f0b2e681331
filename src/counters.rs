//! What an end has done, for `report_file`.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub requests: u64,
    pub ranges: u64,
    pub bytes: u64,
    pub immediates: u64,
    pub answers: u64,
    pub fences: u64,
    pub work_requests: u64,
    pub finished_work_requests: u64,
    pub send_completions: u64,
    pub empty_polls: u64,
    pub sleeps: u64,
    pub clients: u64,
    pub fast_clients: u64,
    pub classic_clients: u64,
    pub failed_clients: u64,
    pub refused_clients: u64,
}
