//! Reads the table that perftest prints.

use anyhow::{Context, Result};

use crate::{fio::output::PLAUSIBLE, plan::Point};

#[derive(Debug, PartialEq)]
pub struct Perftest {
    pub ios: u64,
    pub iops: f64,
    /// The mean, p50, p99 and p99.9 of a round trip, in microseconds. A test of bandwidth has none.
    pub latencies: Option<[f64; 4]>,
}

impl Perftest {
    pub fn parse(text: &str, point: &Point) -> Result<Self> {
        let mut lines = text.lines().skip_while(|line| !line.contains("#bytes"));
        let heading = lines.next().context("it has no table of perftest's")?;
        let heading = heading.replace("% percentile", "%").replace("BW ", "BW_");
        // Warnings may come between the heading and its row.
        let size = point.block_size.0.to_string();
        let row = lines.find(|line| line.split_whitespace().next() == Some(&size));
        let row = row.context("perftest's table has no row")?;
        let cell = |name: &str| {
            let mut cells = heading.split_whitespace().zip(row.split_whitespace());
            let (_, value) = cells.find(|(column, _)| column.starts_with(name))?;
            value.parse().ok().filter(|value| PLAUSIBLE.contains(value))
        };
        let number = |name: &str| cell(name).with_context(|| format!("perftest gave no {name}"));

        let ios = number("#iterations")? as u64;
        if heading.contains("MsgRate") {
            let (iops, latencies) = (number("MsgRate")? * 1e6, None);
            return Ok(Self {
                ios,
                iops,
                latencies,
            });
        }
        // ib_write_lat halves each round trip, and a write is complete only after a whole one.
        let whole = if point.read_percent == 0 { 2.0 } else { 1.0 };
        let [mean, p50, p99, p99_9] = ["t_avg", "t_typical", "99%", "99.9%"].map(number);
        let latencies = [mean?, p50?, p99?, p99_9?].map(|it| it * whole);
        Ok(Self {
            ios,
            iops: 1e6 / latencies[0],
            latencies: Some(latencies),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATENCY: &str = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    \
        t_avg[usec]    t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] \n\
        Conflicting CPU frequency values detected\n 4096    400   1.00   9.00   2.00\t  2.50\t0.10 \t4.00 \t8.00\n";
    const BANDWIDTH: &str = " #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   \
        MsgRate[Mpps]\n 4096       9072             0.00               35.37  \t\t   0.125000\n";

    #[test]
    fn a_write_takes_twice_what_perftest_prints_and_a_read_does_not() {
        let of = |read_percent| {
            let point = Point {
                read_percent,
                ..Point::default()
            };
            Perftest::parse(LATENCY, &point).unwrap()
        };
        assert_eq!(
            (of(0).latencies, of(0).iops),
            (Some([5.0, 4.0, 8.0, 16.0]), 2e5)
        );
        assert_eq!(
            (of(100).latencies, of(100).ios),
            (Some([2.5, 2.0, 4.0, 8.0]), 400)
        );
    }

    #[test]
    fn bandwidth_comes_from_the_message_rate_and_half_a_table_is_an_error() {
        let parse = |text: &str| Perftest::parse(text, &Point::default()).ok();
        assert_eq!(parse(BANDWIDTH).unwrap().iops, 125_000.0);
        for text in ["", &BANDWIDTH[..90], &BANDWIDTH.replace("0.125000", "nan")] {
            assert_eq!(parse(text), None);
        }
    }
}
