RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
CLASSIC_NAMES := librpma_gpspm_client librpma_gpspm_server librpma_apm_client librpma_apm_server

# Runs each test binary inside the guest. In every test target, T=NAME picks tests by name.
GUEST_TEST := cargo --config 'target."cfg(unix)".runner=["tests/lab/guest"]' test
GUEST_FLAGS := --include-ignored --skip on_shm --test-threads=1

# Tests that poll need every core, and apt runs one at a time.
.NOTPARALLEL:

.PHONY: all plugin
all: plugin

# The plugin must not inherit features from the other members' dependencies. platform is its own, and has run's helper.
plugin:
	cargo build --release --package fiorpma --package platform || { tests/lab/install-packages --check build; exit 1; }
	@for name in $(CLASSIC_NAMES); do [ -L "$(RELEASE)/$$name" ] || ln -s libfiorpma.so "$(RELEASE)/$$name"; done

.PHONY: cli
all: cli
cli:
	cargo build --release --package fiorpma-cli

test-host: need-browser

# PREFIX and DESTDIR reach the scripts through the environment. Root under sudo rarely has cargo: run make first.
.PHONY: install uninstall deb test-install
install: $(if $(SUDO_USER),,all)
	@packaging/install

uninstall:
	@packaging/install --undo

deb: need-deb all
	@packaging/deb

# Installs on this machine, and removes again.
test-install: need-run-deb-install all
	@packaging/check

need-%:
	@tests/lab/install-packages build $(subst -, ,$*)

.PHONY: run
run: need-run plugin
	@packaging/run-local

.PHONY: test test-host test-guest
test: need-run-guest test-host test-guest

test-host: need-run-memcheck plugin
	cargo test --workspace -- $(T)

test-guest: need-run-guest plugin
	LAB_HMEM=1 LAB_TIMEOUT=$${LAB_TIMEOUT:-900} $(GUEST_TEST) --workspace --test e2e -- $(GUEST_FLAGS) $(T)

# A workspace of 6 GiB on RDMA: too slow under emulation for every run. test-host has it on shm.
.PHONY: test-large
test-large: need-run-guest plugin
	LAB_MEMORY=8G LAB_TIMEOUT=$${LAB_TIMEOUT:-900} $(GUEST_TEST) --workspace --test large

# Random sets of fio's options: 500 on shm and 50 on RDMA, or those of SEEDS=FIRST..END on both.
.PHONY: test-random
test-random: need-run-guest plugin
	SEEDS=$(or $(SEEDS),0..500) cargo test --test e2e random_jobs
	LAB_TIMEOUT=$${LAB_TIMEOUT:-900} cargo --config 'target."cfg(unix)".runner=["tests/lab/guest", "env", "SEEDS=$(or $(SEEDS),0..50)"]' \
		test --test e2e random_jobs

WITHOUT_CONDA = $(if $(shell command -v micromamba),,--skip fio_3_41)

.PHONY: compat
compat: need-run-guest-compat plugin
	@command -v micromamba > /dev/null || echo 'fio 3.41 comes from conda-forge: without micromamba it goes untested.'
	cargo test --workspace --test compat --test releases -- --ignored --skip on_rdma $(WITHOUT_CONDA) $(T)
	builds=$$(tests/lab/fio-builds) && cargo --config "target.'cfg(unix)'.runner=['tests/lab/guest', 'env', 'LAB_FIO_BUILDS=$$builds']" \
		test --workspace --test compat -- $(GUEST_FLAGS) --skip layout $(WITHOUT_CONDA) $(T)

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

.PHONY: lint
lint: need-lint-fuzz
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
ifneq ($(wildcard tests/fuzz/Cargo.toml),)
	cargo fmt --manifest-path tests/fuzz/Cargo.toml --check
	cargo clippy --manifest-path tests/fuzz/Cargo.toml --target-dir $(dir $(RELEASE)) --all-targets -- -D warnings
endif
	tests/lab/lint-scripts

.PHONY: clean
clean:
	cargo clean
