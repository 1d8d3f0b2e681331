//! Peers that a test steers by hand, on the engine's own transports.

use fiorpma::{
    polling::Wait,
    protocol::{Features, Greeting, Hello, Range, Region, Wish},
    transport::{
        Admission, Event, Listener, Queues, Reply, SERVER, Transport, Welcome, Work,
        poll_set::{PollSet, Waitable},
        rdma::{RdmaAddress, RdmaLink, RdmaListener, Route, Tuning, Verbs},
        shm::{ShmLink, ShmListener},
    },
    workspace::{Sharing, Workspace},
};
use harness::{MIB, guest, wait_until};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

pub const WORKSPACE: u64 = MIB;
pub const SLOTS: u16 = 8;
const QUEUES: Queues = Queues {
    sends: 64,
    receives: 16,
};
const WISH: Wish = Wish {
    depth: 1,
    largest_block: 4096,
};
const SLEEP: Duration = Duration::from_millis(100);

/// One end of a connection. Dropping it disconnects.
pub trait Peer {
    /// Returns once the message has left.
    fn send(&mut self, message: &[u8]);

    /// The next message, or `None` once the other end has disconnected.
    fn receive(&mut self) -> Option<Vec<u8>>;
}

struct Connected<T> {
    transport: T,
    sleep: fn(&mut T),
    messages: VecDeque<Vec<u8>>,
    is_sending: bool,
    has_ended: bool,
}

impl<T: Transport + 'static> Connected<T> {
    fn boxed(transport: T, sleep: fn(&mut T)) -> Box<Self> {
        Box::new(Self {
            transport,
            sleep,
            messages: VecDeque::new(),
            is_sending: false,
            has_ended: false,
        })
    }

    fn poll_until(&mut self, is_enough: impl Fn(&Self) -> bool) {
        let check_cancel = deadline();
        while !is_enough(self) && !self.has_ended {
            let found = self.transport.poll(|_, event| match event {
                Event::Message(bytes) => self.messages.push_back(bytes.to_vec()),
                Event::Immediate { .. } => panic!("no mock offers immediates"),
                Event::Finished(_) => self.is_sending = false,
                Event::Ended(_) | Event::Withdrawn(_) => self.has_ended = true,
            });
            if found.unwrap() == 0 {
                check_cancel().unwrap();
                (self.sleep)(&mut self.transport);
            }
        }
    }
}

impl<T: Transport + 'static> Peer for Connected<T> {
    fn send(&mut self, message: &[u8]) {
        self.is_sending = true;
        (self.transport.post(SERVER, Work::Send(message), Some(1))).unwrap();
        self.transport.submit(SERVER).unwrap();
        self.poll_until(|peer| !peer.is_sending);
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        self.poll_until(|peer| !peer.messages.is_empty());
        self.messages.pop_front()
    }
}

fn sleep_on_link(link: &mut impl Waitable) {
    PollSet::new(1).wait(link, Wait::Sleep(SLEEP)).unwrap();
}

fn deadline() -> impl Fn() -> fiorpma::error::Result<()> {
    let start = Instant::now();
    move || {
        assert!(start.elapsed().as_secs() < 60, "the mock waited in vain");
        Ok(())
    }
}

/// Connects to a server that listens. `None` is a classic client, which has no hello.
pub fn client(port: u16, features: Option<Features>) -> Box<dyn Peer> {
    let hello = features.map_or(Vec::new(), |features| {
        let mut hello = Hello::offering(features);
        hello.wish = features.has_staging().then_some(WISH);
        hello.encode()
    });
    if guest::inside() {
        let route = Route {
            host: guest::ADDRESS,
            port,
            source: None,
            tuning: Tuning::default(),
            queues: QUEUES,
            needs_flush: false,
            wants_atomic_write: false,
        };
        let connected = RdmaLink::<Verbs>::connect(route, None, |_| hello, &deadline());
        Connected::boxed(connected.unwrap().0, sleep_on_link)
    } else {
        Connected::boxed(
            ShmLink::connect(port, &hello, true, &deadline()).unwrap().0,
            sleep_on_link,
        )
    }
}

/// Waits for one client, and sends it what `greet` makes of a sound greeting.
pub fn server(port: u16, greet: impl FnOnce(Greeting) -> Reply) -> Box<dyn Peer> {
    let check_cancel = deadline();
    let workspace = Workspace::in_dram(WORKSPACE, Sharing::Shared, &check_cancel).unwrap();
    let memory = workspace.memory();
    let slices = vec![Range {
        offset: 0,
        length: WORKSPACE,
    }];
    let sound = Greeting {
        slots: SLOTS,
        direct_write_to_pmem: false,
        region: Region {
            length: WORKSPACE,
            ..Region::default()
        },
        backing: memory.backing,
        agreed: Some(Features::FAST),
        mtu: None,
        proof: None,
        staging: None,
    };
    if guest::inside() {
        let address =
            RdmaAddress::<Verbs>::find(guest::ADDRESS, port, Tuning::default(), &check_cancel)
                .unwrap();
        let listener = RdmaListener::listen(address, Some(&memory), &slices, QUEUES, &check_cancel);
        accept(listener.unwrap(), sound, greet)
    } else {
        let listener = ShmListener::listen(port, Some(memory), slices, true);
        accept(listener.unwrap(), sound, greet)
    }
}

pub fn welcome(greeting: Greeting) -> Reply {
    Reply::Welcome(Welcome {
        slice: 0,
        greeting,
        queues: QUEUES,
    })
}

fn accept(
    mut listener: impl Listener + 'static,
    sound: Greeting,
    greet: impl FnOnce(Greeting) -> Reply,
) -> Box<dyn Peer> {
    wait_until("a client", || {
        listener.wait(SLEEP).unwrap();
        listener.has_request().then_some(())
    });
    let mut is_welcome = false;
    let accepted = listener.accept(0, |_| {
        let reply = greet(sound);
        is_welcome = matches!(reply, Reply::Welcome(_));
        reply
    });
    assert_eq!(
        matches!(accepted.unwrap(), Admission::Connected(_)),
        is_welcome
    );
    let mut peer = Connected::boxed(listener, |listener| listener.wait(SLEEP).unwrap());
    peer.has_ended = !is_welcome;
    peer
}
