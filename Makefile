RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
CLASSIC_NAMES := librpma_gpspm_client librpma_gpspm_server librpma_apm_client librpma_apm_server

# In every test target, T=NAME picks tests by name. Tests mostly wait for fio, so several run at a time.
HOST_FLAGS := --test-threads=4

# Tests that poll need every core, and apt runs one at a time.
.NOTPARALLEL:

.PHONY: all plugin
all: plugin

# The command is named so that both builds give their shared dependencies the same features. platform has run's helper.
BUILD := cargo build --release --package plugin --package platform --package fiorpma-cli
plugin:
	$(BUILD) --lib --bin rdma-address || { tests/lab/install-packages --check build; exit 1; }
	@for name in $(CLASSIC_NAMES); do [ -L "$(RELEASE)/$$name" ] || ln -s libfiorpma.so "$(RELEASE)/$$name"; done

.PHONY: cli
all: cli
cli:
	$(BUILD) --bin fiorpma

test-host: need-browser

# PREFIX and DESTDIR reach the scripts through the environment. Root under sudo rarely has cargo: run make first.
.PHONY: install uninstall deb rpm test-install test-bare
install: $(if $(SUDO_USER),,all)
	@packaging/install

uninstall:
	@packaging/install --undo

deb: need-deb all
	@packaging/deb

rpm: need-rpm all
	@packaging/rpm

# Installs on this machine, and removes again.
test-install: need-run-deb-rpm-install all
	@packaging/check

# `make run`, or the targets in BARE, in a fresh Debian 12 and a fresh Debian 13. Needs root.
test-bare:
	tests/lab/bare bookworm $(or $(BARE),run)
	tests/lab/bare trixie $(or $(BARE),run)

need-%:
	@tests/lab/install-packages build $(subst -, ,$*)

.PHONY: run
run: need-run plugin
	@packaging/run-local

.PHONY: test test-host test-guest
test: need-run-guest-memcheck-browser-ssh-bench test-host test-guest

test-host: need-run-memcheck-ssh plugin
	cargo test --workspace -- $(HOST_FLAGS) $(T)

test-guest: need-run-guest-ssh plugin
	tests/lab/guests default -- $(T)

# The other back end, software iWARP, newer kernels and other Debians: the whole suite on each, or a short pass.
# GUESTS='NAME...' picks some of tests/lab/guests.
.PHONY: test-guests test-guests-short
test-guests: need-run-guest-ssh plugin
	tests/lab/guests $(GUESTS) -- $(T)

test-guests-short: need-run-guest plugin
	tests/lab/guests --short $(or $(GUESTS),iwarp-12 iwarp-13 debian-13 testing) -- $(T)

# A workspace of 6 GiB, on shm and on RDMA.
.PHONY: test-large
test-large: need-run-guest plugin
	cargo test --workspace --test large -- --ignored
	LAB_MEMORY=8G tests/lab/guest-tests --workspace --test large

# fio's source, changed as a new release would change it.
.PHONY: test-changed-fios
test-changed-fios: need-run-compat-arm64 plugin
	LAB_FIO_BUILDS=$$(tests/lab/fio-builds) LAB_CHANGED_FIOS=$$(tests/lab/changed-fios) && \
	export LAB_FIO_BUILDS LAB_CHANGED_FIOS && cargo test --workspace --test builds -- --ignored --skip arm64:: $(HOST_FLAGS) $(T)

# Random sets of fio's options: 500 on shm and 50 on RDMA, or those of SEEDS=FIRST..END on both.
.PHONY: test-random
test-random: need-run-guest plugin
	SEEDS=$(or $(SEEDS),0..500) cargo test --test e2e random_jobs
	SEEDS=$(or $(SEEDS),0..50) tests/lab/guest-tests --test e2e -- random_jobs

# The tests whose peer this machine cannot get. The runner counts them as ignored; under CI=true they run, and fail.
UNAVAILABLE = $(strip $(if $(filter true,$(CI)),,\
	$(shell command -v micromamba > /dev/null || echo fio_3_41) $(shell tests/lab/last-release --check || echo last_release)))
COMPAT_TEST := cargo test --workspace --test compat --test releases --
FLUSH_GUEST := LAB_KERNEL=linux-image-6.12-amd64 LAB_DEBIAN=trixie
LAST_RELEASE = $(if $(filter last_release,$(UNAVAILABLE)),,$$(tests/lab/last-release))
COMPAT_PICK = $(addprefix --skip ,$(UNAVAILABLE)) $(T)

.PHONY: compat compat-formats compat-peers compat-builds
compat: compat-formats compat-peers compat-builds

# The stored samples of every released format.
compat-formats: need-run
	cargo test --workspace --tests -- $(or $(T),the_sample_of_version a_stored_)

# Packaged fio releases, the classic engines, and the last release.
compat-peers: need-run-guest-compat all
	LAB_FIO_BUILDS=$$(tests/lab/fio-builds) && \
	LAB_LAST_RELEASE=$(LAST_RELEASE) && \
	export LAB_FIO_BUILDS LAB_LAST_RELEASE && \
	$(COMPAT_TEST) --ignored --skip on_rdma $(HOST_FLAGS) $(COMPAT_PICK) && \
	tests/lab/guest-tests --workspace --test compat -- --skip flush_operation $(COMPAT_PICK)
	$(if $(UNAVAILABLE),$(COMPAT_TEST) $(UNAVAILABLE))

# The fuzz targets are built only by `make fuzz`.
.PHONY: check-oldest-rust
check-oldest-rust: need-build
	tests/lab/oldest-rust cargo check --locked --workspace --exclude fiorpma-fuzz --all-targets

# Other builds: the oldest Rust, arm64, and the last release where the device has FLUSH.
compat-builds: need-run-guest-compat-arm64 all check-oldest-rust
	LAB_ARM64=$$(tests/lab/arm64) && export LAB_ARM64 && \
	cargo test --workspace --test builds -- --ignored --skip changed:: --skip layout_files:: $(HOST_FLAGS) $(T)
	LAB_LAST_RELEASE=$(LAST_RELEASE) && export LAB_LAST_RELEASE && \
	$(FLUSH_GUEST) tests/lab/guest-tests --workspace --test compat -- flush_operation $(addprefix --skip ,$(UNAVAILABLE))

# BENCH='--help' lists the comparison's flags. SERVERIP=ADDRESS uses this host's card in place of the guest.
.PHONY: bench bench-compare bench-micro bench-report test-bench
bench: bench-compare bench-micro bench-report

bench-compare: need-bench$(if $(SERVERIP),,-guest) plugin
	@benches/compare/main.py $(if $(SERVERIP),--serverip='$(SERVERIP)') $(BENCH)

bench-micro: need-bench
	cargo bench --package fiorpma --bench micro

bench-report: need-bench cli
	@benches/compare/report.py $(RELEASE)/fiorpma

test: test-bench
test-bench: need-bench
	/usr/bin/python3 -B -m unittest discover -s benches/compare $(if $(T),-k '$(T)')

# SEEDS=17 replays one run, step by step; SEEDS=1000..2000 runs a range.
.PHONY: simulate
simulate: need-build
	cargo run --profile simulation --package simulation -- $(or $(SEEDS),0..1000000)

# Ten minutes a target, or FUZZ_SECONDS. T=NAME picks one target.
.PHONY: fuzz
fuzz: need-fuzz
	tests/fuzz/run $(T)

# clippy links nothing, so naming any file as libFuzzer saves compiling it.
.PHONY: lint
lint: need-lint
	cargo fmt --all --check
	CUSTOM_LIBFUZZER_PATH=./Cargo.toml cargo clippy --workspace --all-targets -- -D warnings
	tests/lab/lint-scripts

.PHONY: clean
clean:
	cargo clean
