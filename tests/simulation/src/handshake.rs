//! How a queue pair asks to connect, and what a server may answer.

use fiorpma::{
    protocol::{Greeting, Hello, Strand, Wish},
    storage::SliceId,
    transport::{ConnectionId, Welcome},
};

use crate::{
    queue_pair::{CLIENT, Link, QueuePair, SERVER},
    situation::Situation::*,
    staging::RUBBISH,
    world::{World, trace},
};

impl World {
    pub fn ask_to_connect(&mut self, link: Link) {
        let connection = &mut self.connections[link];
        let settings = self.plan.jobs[connection.job].member_settings();
        connection.ends[CLIENT] = QueuePair::open(settings.queues());
        connection.requested_at = self.now;
        self.backlog.push_back(link);
    }

    /// With its hello.
    pub fn take_request(&mut self) -> (Link, Vec<u8>) {
        self.request_was_seen = false;
        let link = self.backlog.pop_front().unwrap();
        let job = self.connections[link].job;
        let plan = self.plan.jobs[job];
        let hello = plan.offer.map(|features| Hello {
            wish: features.has_staging().then(|| Wish {
                depth: plan.member_settings().depth,
                largest_block: plan.longest * self.plan.cell_size as u32,
            }),
            strand: features.is_striped().then_some(Strand {
                client: job as u64,
                index: (link - self.accounts[job].links.start) as u16,
                count: plan.queue_pairs,
            }),
            ..Hello::offering(features)
        });
        (link, hello.map_or(Vec::new(), Hello::encode))
    }

    pub fn welcome(&mut self, link: Link, id: ConnectionId, welcome: &Welcome) {
        let job = self.connections[link].job;
        trace!(
            self,
            "link {link} of job {job} got id {id} and slice {}", welcome.slice
        );
        match self.ids.get_mut(id) {
            Some(last) => {
                assert!(
                    !self.connections[*last].ends[SERVER].is_open,
                    "it was taken"
                );
                *last = link;
            }
            None => self.ids.push(link),
        }
        let greeting = Greeting::decode(&welcome.greeting.encode()).unwrap();
        let greeting = greeting.within(self.plan.jobs[job].offer);
        match self.connections_of(job)[0].greeting {
            Some(Ok(first)) => assert!(
                self.storage.owners[welcome.slice] == job
                    && self.accounts[job].slice == welcome.slice
                    && greeting.is_like(&first),
                "a client's queue pairs have got different terms"
            ),
            _ => self.hand_over(welcome.slice, job, greeting.staging.is_some()),
        }
        self.accounts[job].accepted += 1;
        let connection = &mut self.connections[link];
        if let Some(staging) = greeting.staging {
            connection.staging =
                vec![RUBBISH; (greeting.region.length / self.plan.cell_size) as usize];
            self.situations.note_if(staging.skew > 0, SkewedSlice);
        }
        connection.greeting = Some(Ok(greeting));
        (connection.id, connection.accepted_at) = (id, self.now);
        connection.ends[SERVER] = QueuePair::open(welcome.queues);
    }

    fn hand_over(&mut self, slice: SliceId, job: usize, is_staged: bool) {
        for (index, other) in self.accounts.iter().enumerate() {
            let is_open = self.is_open(index, SERVER);
            self.situations
                .note_if(is_open && other.is_staged != is_staged, StagedBesideInPlace);
            if other.accepted > 0 && other.slice == slice {
                assert!(
                    !is_open && (!other.keeps_its_slice() || self.plan.server.keep_serving),
                    "a used slice was given out again"
                );
                self.situations.note(match other.has_withdrawn() {
                    true => WithdrawnSliceReused,
                    false => SliceReused,
                });
            }
        }
        assert_eq!(
            self.storage.tasks[slice], 0,
            "the storage still works for the last client"
        );
        self.storage.owners[slice] = job;
        self.memory.hand_over(slice);
        (self.accounts[job].slice, self.accounts[job].is_staged) = (slice, is_staged);
    }

    pub fn refuse(&mut self, link: Link, greeting: &[u8]) {
        self.connections[link].greeting = Some(Greeting::decode(greeting));
        let (job, server) = (self.connections[link].job, self.plan.server);
        let account = &self.accounts[job];
        if link > account.links.start {
            return assert!(
                account.faulted_since.is_some(),
                "job {job} was refused a further queue pair"
            );
        }
        let is_limited = server.connections > 1 && server.features.is_some();
        if is_limited && self.plan.jobs[job].queue_pairs > server.credits() {
            assert_eq!(
                greeting,
                Greeting::encode_too_many_queue_pairs(server.credits())
            );
            return self.situations.note(TooManyQueuePairs);
        }
        self.situations.note(ClientRejected);
        let requested_at = self.connections[link].requested_at;
        let is_full = match server.keep_serving {
            true => (self
                .storage
                .owners
                .iter()
                .zip(&self.storage.tasks)
                .enumerate())
            .all(|(slice, (&owner, &tasks))| {
                let other = &self.accounts[owner];
                tasks > 0
                    || other.slice == slice
                        && self.is_open(owner, SERVER)
                        && other.closed_at.is_none_or(|at| at >= requested_at)
            }),
            false => {
                let keepers = self.accounts.iter().filter(|it| it.keeps_its_slice());
                keepers.count() == usize::from(server.connections)
            }
        };
        assert!(
            is_full || !self.has_power,
            "job {job} was turned away from a free slice"
        );
    }
}
