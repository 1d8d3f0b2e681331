//! An engine that has nothing to do with RDMA: a disk in memory, which misbehaves on request.

use std::collections::VecDeque;

use fio_abi::{
    Buffers, Direction, Engine, EngineOption, File, Halt, Io, IoId, Job, Ops, Plugin, Queued,
};

#[derive(Default)]
struct Disk {
    bytes: Vec<u8>,
    buffers: Option<Buffers>,
    done: VecDeque<IoId>,
    bug: String,
}

impl Plugin for Disk {
    const NAME: &str = "disk";
    type Engine = Self;

    fn options() -> Vec<EngineOption> {
        let (name, help) = (c"bug", c"What to get wrong");
        vec![EngineOption { name, help }]
    }

    fn start(&mut self, job: &Job) -> Result<Box<Self>, Halt> {
        Ok(Box::new(Self {
            bytes: vec![0; 1 << 20],
            bug: job.engine_option("bug").unwrap_or_default(),
            ..Self::default()
        }))
    }

    fn retire(&mut self, engine: &Self) {
        self.buffers = engine
            .buffers
            .clone()
            .filter(|_| engine.bug == "keep_buffers");
    }

    fn conclude(&mut self, _: &Job, _: Option<&fio_abi::Error>) -> Result<(), Halt> {
        for bytes in self.buffers.iter().map(Buffers::bytes) {
            // SAFETY: the buffers stay for as long as this copy does.
            unsafe { bytes.cast::<u8>().write_bytes(1, bytes.len()) };
        }
        Ok(())
    }
}

impl Engine for Disk {
    type Error = Halt;

    fn attach(&mut self, _: &Job, buffers: Buffers) -> Result<(), Halt> {
        self.buffers = Some(buffers);
        Ok(())
    }

    fn file_size(&mut self, _: &Job, _: &File) -> Result<u64, Halt> {
        Ok(self.bytes.len() as u64)
    }

    fn open(&mut self, _: &Job, _: &File) -> Result<(), Halt> {
        Ok(())
    }

    fn queue(&mut self, job: &Job, io: Io<'_>) -> Result<Queued, Halt> {
        // SAFETY: no card writes to this engine's buffers, and fio waits for this call.
        let buffers = unsafe { self.buffers.as_ref().unwrap().bytes().as_mut() };
        let start = io.address() - buffers.as_ptr().addr();
        let buffer = &mut buffers[start..];
        let block = &mut self.bytes[io.offset() as usize..][..io.length() as usize];
        for (stored, byte) in block.iter_mut().zip(buffer) {
            match io.direction() {
                Direction::Write => *stored = *byte,
                _ => *byte = *stored,
            }
        }
        match &*self.bug {
            _ if self.done.is_empty() => {}
            "number_into_text" => job.option(c"name").set(1),
            "number_into_pointer" => job.option(c"bssplit").set(1),
            "text_from_number" => _ = job.option(c"iodepth").text(),
            "foreign_unit" => job.io(1000).clear(),
            _ => {}
        }
        self.done.push_back(io.id());
        Ok(Queued::Taken)
    }

    fn commit(&mut self, _: &Job) -> Result<(), Halt> {
        Ok(())
    }

    fn reap(&mut self, _: &Job, _: usize) -> Result<usize, Halt> {
        Ok(self.done.len() + usize::from(self.bug == "one_too_many"))
    }

    fn take_done(&mut self, _: &Job) -> Option<IoId> {
        assert_ne!(self.bug, "panic_on_handing_over");
        self.done.pop_front().filter(|_| self.bug != "lost_unit")
    }

    fn finish(&mut self, _: &Job) -> Result<(), Halt> {
        Ok(())
    }
}

#[unsafe(no_mangle)]
static ioengine: Ops = Ops::new(c"disk");

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        static ENGINES: [&Ops; 1] = [&ioengine];
        fio_abi::load::<Disk>(&ENGINES);
    }
    on_load
};
