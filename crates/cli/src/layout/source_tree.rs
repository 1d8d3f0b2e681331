//! Measures a layout by compiling fio's headers. The tree is only read, and the result is not run.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use fio_layout::{DEBUG_FOLDER, Elf, Values, table::release_of};

use crate::interrupt::{self, Interrupted};

/// What fio's Makefile passes that its headers depend on, and then what makes DWARF complete.
const FLAGS: &str = "-std=gnu99 -D_GNU_SOURCE -D_LARGEFILE_SOURCE -D_FILE_OFFSET_BITS=64 \
                     -DFIO_INTERNAL -include config-host.h -w -g -fno-eliminate-unused-debug-types";

pub struct SourceTree {
    folder: PathBuf,
    pub version: String,
}

impl SourceTree {
    pub fn open(folder: &Path) -> Result<Self> {
        // As in fio's own build, a file named `version` overrules the default.
        let version = [("version", ""), ("FIO-VERSION-GEN", "DEF_VER=")]
            .into_iter()
            .find_map(|(name, prefix)| {
                let text = fs::read_to_string(folder.join(name)).ok()?;
                let mut lines = text.lines();
                lines.find_map(|line| Some(line.strip_prefix(prefix)?.trim().to_owned()))
            });
        let version = version.filter(|_| folder.join("fio.h").is_file());
        let version = version.with_context(|| {
            let folder = folder.display();
            format!("{folder} is no source tree of fio: give the folder that has fio.h and FIO-VERSION-GEN")
        })?;
        let folder = fs::canonicalize(folder)?;
        Ok(Self { folder, version })
    }

    /// Every function that only some releases have is in this one header.
    pub fn declares(&self, function: &str) -> bool {
        let header = fs::read_to_string(self.folder.join("fio_time.h"));
        header.is_ok_and(|text| text.contains(function))
    }

    pub fn measure_for(&self, program: &Elf) -> Result<Values> {
        let (path, version) = (program.path.display(), program.fio_version());
        let version = version.unwrap_or_default();
        ensure!(
            release_of(version) == release_of(&self.version),
            "{} is the source of {}, and {path} is {version}: give the tree that it was built \
             from. If this is that tree, write {version} into a file named `version` there",
            self.folder.display(),
            self.version
        );
        let (architecture, values) = self.measure(|name| program.export(name).is_some())?;
        ensure!(
            program.architecture() == Some(architecture),
            "the C compiler builds for {architecture}, and {path} is for another CPU: name a \
             compiler for that one in CC"
        );
        Ok(values)
    }

    /// The architecture is that of the compiler in `CC`.
    pub fn measure(&self, has_function: impl Fn(&str) -> bool) -> Result<(&'static str, Values)> {
        let build = tempfile::tempdir()?;
        // A tree that has been built has the very configuration of its program.
        if !self.folder.join("config-host.h").is_file() {
            let mut configure = Command::new("sh");
            configure.arg(self.folder.join("configure"));
            run(
                "fio's configure",
                configure.arg("--disable-native"),
                build.path(),
            )?;
        }
        let source = fio_layout::probe_source(has_function);
        fs::write(build.path().join("probe.c"), source)?;
        let compiler = env::var("CC").ok().filter(|it| !it.trim().is_empty());
        let compiler = compiler.unwrap_or("cc".into());
        let mut words = compiler.split_whitespace().chain(FLAGS.split_whitespace());
        let mut compile = Command::new(words.next().unwrap_or_default());
        compile.args(words).arg("-I").arg(&self.folder);
        let compile = compile.args(["probe.c", "-o", "probe"]);
        run("compiling fio's headers", compile, build.path())?;

        let mut probe = Elf::read(&build.path().join("probe"))?;
        probe.path.clone_from(&self.folder);
        let values = fio_layout::measure(&probe, &probe, DEBUG_FOLDER.as_ref())?;
        let architecture = probe.architecture();
        Ok((
            architecture.context("the C compiler builds for neither x86-64 nor arm64")?,
            values.context("the C compiler has written no DWARF")?,
        ))
    }
}

fn run(step: &str, command: &mut Command, folder: &Path) -> Result<()> {
    let output = command.current_dir(folder).stdin(Stdio::null()).output();
    ensure!(!interrupt::requested(), Interrupted);
    let output =
        output.with_context(|| format!("{step} needs a C compiler: install gcc, or set CC"))?;
    ensure!(
        output.status.success(),
        "{step} failed:\n{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    Ok(())
}
