//! Puts the engine's errors in terms of what the user of a sweep has typed.

/// Remedies that a sweep has no way to follow, or follows in another way.
const PHRASES: [(&str, &str); 6] = [
    ("start the server, check", "check"),
    (", or raise connect_timeout", ""),
    ("set transport=shm", "use --local without --address"),
    ("serve filename=malloc", "leave out --workspace"),
    ("relaxed_ordering=1", "--relaxed-ordering"),
    ("direct_write_to_pmem=1", "--direct-write-to-pmem"),
];

const OPTIONS: [(&str, &str); 11] = [
    ("serverip", "--address"),
    ("filename", "--workspace"),
    ("rdma_api", "--rdma-api"),
    ("sourceip", "--sourceip"),
    ("tos", "--tos"),
    ("ack_timeout", "--ack-timeout"),
    ("cpus_allowed", "--target-cpus or --client-cpus"),
    ("numjobs", "the plan's threads"),
    ("queue_pairs", "the plan's queue_pairs"),
    ("iodepth", "the plan's depth"),
    ("bs", "the plan's block_size"),
];

/// These are ordinary words too. They name an option before an equals sign, or in a remedy.
const PLAIN_WORDS: [(&str, &str); 3] = [
    ("port", "--port"),
    ("offset", "--offset"),
    ("size", "the plan's size"),
];
const BEFORE_A_REMEDY: [&str; 7] = ["lower", "raise", "change", "another", "own", "and", "or"];

pub fn in_sweep_terms(message: &str) -> String {
    let message = (PHRASES.iter()).fold(message.to_owned(), |it, (old, new)| it.replace(old, new));
    let mut before = "";
    let words = message.split(' ').map(|word| {
        let end = word.find(['=', ',', ';', ':', ')']).unwrap_or(word.len());
        let (name, rest) = word.split_at(end);
        let is_option = rest.starts_with('=') || BEFORE_A_REMEDY.contains(&before);
        before = word;
        let mut terms = OPTIONS
            .iter()
            .chain(PLAIN_WORDS.iter().filter(|_| is_option));
        match terms.find(|(option, _)| *option == name) {
            Some((_, term)) => format!("{term}{rest}"),
            None => word.into(),
        }
    });
    Vec::from_iter(words).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_renamed_and_ordinary_words_and_paths_are_not() {
        for (engine, sweep) in [
            (
                "filename=/mnt/size: a workspace of size=8 at offset=0 does not fit; lower size or offset",
                "--workspace=/mnt/size: a workspace of the plan's size=8 at --offset=0 does not fit; \
                 lower the plan's size or --offset",
            ),
            (
                "the port is down; start the server, check serverip and port, or raise connect_timeout",
                "the port is down; check --address and --port",
            ),
            ("give it a size first", "give it a size first"),
        ] {
            assert_eq!(in_sweep_terms(engine), sweep);
        }
    }
}
