//! The kinds of figure, with their names and units.

use crate::units::rounded;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    Bandwidth(Io),
    Iops,
    Mean(Io),
    /// The latency that all but one I/O in so many stay within.
    Tail(Io, u64),
    /// The longest that any I/O took.
    Max(Io),
    ServerCpu,
    /// The mean time from a server's taking a batch of requests to the end of its fence.
    ServerFlush,
    /// The mean latency of the clients' syncs.
    Sync,
    /// The bandwidth of the second stream.
    Background,
    /// The I/O rates of the two clients that lie furthest apart.
    SlowestClient,
    FastestClient,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Io {
    All,
    Reads,
    Writes,
}

pub const BANDWIDTH: Metric = Metric::Bandwidth(Io::All);
pub const MEAN: Metric = Metric::Mean(Io::All);
pub const P50: Metric = Metric::Tail(Io::All, 2);
pub const P99: Metric = Metric::Tail(Io::All, 100);
pub const P99_9: Metric = Metric::Tail(Io::All, 1000);
pub const P99_99: Metric = Metric::Tail(Io::All, 10_000);
pub const MAX: Metric = Metric::Max(Io::All);

/// So many have the places in the CSV that they had beside version 1 of the results folder.
pub const FIRST_METRICS: usize = 12;
/// And so many those that they had beside version 2.
pub const SECOND_METRICS: usize = 22;

/// Every metric, under the name of its column in the CSV.
pub const METRICS: [(&str, Metric); 28] = [
    ("bandwidth_mb_s", BANDWIDTH),
    ("read_mb_s", Metric::Bandwidth(Io::Reads)),
    ("write_mb_s", Metric::Bandwidth(Io::Writes)),
    ("kiops", Metric::Iops),
    ("mean_us", MEAN),
    ("read_mean_us", Metric::Mean(Io::Reads)),
    ("write_mean_us", Metric::Mean(Io::Writes)),
    ("p50_us", P50),
    ("p99_us", P99),
    ("p99_9_us", P99_9),
    ("p99_99_us", P99_99),
    ("server_cpu_percent", Metric::ServerCpu),
    ("server_flush_us", Metric::ServerFlush),
    ("sync_mean_us", Metric::Sync),
    ("read_p50_us", Metric::Tail(Io::Reads, 2)),
    ("read_p99_us", Metric::Tail(Io::Reads, 100)),
    ("read_p99_9_us", Metric::Tail(Io::Reads, 1000)),
    ("read_p99_99_us", Metric::Tail(Io::Reads, 10_000)),
    ("write_p50_us", Metric::Tail(Io::Writes, 2)),
    ("write_p99_us", Metric::Tail(Io::Writes, 100)),
    ("write_p99_9_us", Metric::Tail(Io::Writes, 1000)),
    ("write_p99_99_us", Metric::Tail(Io::Writes, 10_000)),
    ("max_us", MAX),
    ("read_max_us", Metric::Max(Io::Reads)),
    ("write_max_us", Metric::Max(Io::Writes)),
    ("background_mb_s", Metric::Background),
    ("slowest_client_kiops", Metric::SlowestClient),
    ("fastest_client_kiops", Metric::FastestClient),
];

impl Metric {
    pub fn name(self) -> String {
        let of = |io: Io| ["", "read ", "write "][io as usize];
        match self {
            Self::Bandwidth(Io::All) => "Bandwidth".into(),
            Self::Bandwidth(Io::Reads) => "Read bandwidth".into(),
            Self::Bandwidth(Io::Writes) => "Write bandwidth".into(),
            Self::Iops => "I/O rate".into(),
            Self::Mean(io) => format!("Mean {}latency", of(io)),
            Self::Tail(io, one_in) => {
                format!(
                    "p{} {}latency",
                    (100 * (one_in - 1)) as f64 / one_in as f64,
                    of(io)
                )
            }
            Self::Max(io) => format!("Maximum {}latency", of(io)),
            Self::ServerCpu => "Server CPU".into(),
            Self::ServerFlush => "Server's flush".into(),
            Self::Sync => "Mean sync latency".into(),
            Self::Background => "Background bandwidth".into(),
            Self::SlowestClient => "Slowest client".into(),
            Self::FastestClient => "Fastest client".into(),
        }
    }

    pub fn column(self) -> &'static str {
        let named = METRICS.iter().find(|(_, metric)| *metric == self);
        named.expect("every metric has a column").0
    }

    /// The same figure of only these I/Os, if it has one.
    pub fn of(self, io: Io) -> Option<Self> {
        match self {
            Self::Bandwidth(_) => Some(Self::Bandwidth(io)),
            Self::Mean(_) => Some(Self::Mean(io)),
            Self::Tail(_, one_in) => Some(Self::Tail(io, one_in)),
            Self::Max(_) => Some(Self::Max(io)),
            other => (io == Io::All).then_some(other),
        }
    }

    /// The same figure of reads alone, and of writes alone.
    pub fn by_direction(self) -> [Self; 2] {
        [Io::Reads, Io::Writes].map(|io| self.of(io).unwrap_or(self))
    }

    /// The unit that suits a value, and how many of the CSV's unit it is.
    pub fn unit_for(self, value: f64) -> (&'static str, f64) {
        let units = match self {
            Self::Bandwidth(_) | Self::Background => ["kB/s", "MB/s", "GB/s", "TB/s"],
            Self::Iops | Self::SlowestClient | Self::FastestClient => {
                ["IOPS", "kIOPS", "MIOPS", "GIOPS"]
            }
            Self::ServerCpu => return ("% of one CPU", 1.0),
            _ => ["ns", "µs", "ms", "s"],
        };
        // From 999.5 on, three digits would read 1000.
        let mut sizes = units.into_iter().zip([1e-3, 1.0, 1e3, 1e6]);
        let fitting = sizes.rfind(|(_, size)| value >= 0.9995 * size);
        fitting.unwrap_or((units[0], 1e-3))
    }

    pub fn show(self, value: f64) -> String {
        let (unit, size) = self.unit_for(value);
        format!("{} {unit}", rounded(value / size))
    }

    pub fn more_is_better(self) -> bool {
        matches!(
            self,
            Self::Bandwidth(_)
                | Self::Iops
                | Self::Background
                | Self::SlowestClient
                | Self::FastestClient
        )
    }

    /// By how many percent a figure is worse, given its ratio to an earlier one.
    pub fn loss_percent(self, ratio: f64) -> f64 {
        let rise = 100.0 * ratio - 100.0;
        if self.more_is_better() { -rise } else { rise }
    }

    pub fn has_baseline(self) -> bool {
        matches!(
            self,
            Self::Bandwidth(_) | Self::Iops | Self::Mean(_) | Self::Tail(..)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_have_their_usual_names() {
        assert_eq!(
            [P50, P99, P99_9, P99_99, P99.by_direction()[0]].map(Metric::name),
            [
                "p50 latency",
                "p99 latency",
                "p99.9 latency",
                "p99.99 latency",
                "p99 read latency"
            ]
        );
    }

    #[test]
    fn units_scale() {
        assert_eq!(
            [0.35, 999.4, 999.6, 2.5e6].map(|it| MEAN.show(it)),
            ["350 ns", "999 µs", "1.00 ms", "2.50 s"]
        );
        assert_eq!(BANDWIDTH.show(12345.0), "12.3 GB/s");
        assert_eq!(Metric::Iops.show(0.04), "40.0 IOPS");
    }
}
