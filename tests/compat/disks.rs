//! What a server of a disk does about a client that knows no staging memory.

use harness::{Job, KIB, Lab};
use std::fs;

/// `visit` runs such clients. They must write nothing, and leave the one slice to the next client.
pub fn turns_away(lab: &Lab, visit: impl FnOnce(Job)) {
    let (server, client) = lab.pair();
    let mut expected = vec![0xaa; 256 * KIB as usize];
    let file = lab.file("workspace", &expected);
    let server = server.without("size").set("filename", file.display());
    let server = lab.fio([server.with("busy_wait_polling=0")]).listening();
    visit(client.clone());

    let client = client.with("offset=128k buffer_pattern=0x5c");
    lab.fio([client]).run().succeeded();
    let server = server.finish().succeeded();
    let cause = "turned a client away: the server's workspace is a disk";
    for words in [cause, "use a client of 0.2.0 or later"] {
        assert!(server.stderr.contains(words), "{server}");
    }
    let counts = ["clients", "bytes"].map(|name| server.report("server").counter(name));
    assert_eq!(counts, [1, 128 * KIB]);
    expected[128 * KIB as usize..].fill(0x5c);
    assert!(fs::read(file).unwrap() == expected);
}
