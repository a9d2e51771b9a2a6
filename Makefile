# The portable build runs on any glibc from 2.17 on.
ARCH := $(shell uname -m)
PORTABLE := target/portable/$(ARCH)-unknown-linux-gnu/release
KIT := dist/hardware-kit
# The page's code on loom's atomics. Other flags would rebuild all of target/, so it has its own folder.
LOOM := RUSTFLAGS="--cfg loom" CARGO_TARGET_DIR=target/loom

.PHONY: build demo bench bench-virtual bench-report bench-slurm test test-loom test-system test-frameworks lint portable package hardware-kit

build:
	cargo build --release --locked

demo: build
	@target/release/gpoolctl demo

# For example: make bench ARGS='all --repeats 1'
bench: build
	@target/release/gpoolctl bench $(ARGS)

# For example: make bench-virtual ARGS='traces/*.csv --host-times 0.5'
bench-virtual:
	@cargo run --quiet --release --locked --package gpool-model -- $(ARGS)

bench-report: build
	@cargo test --quiet --locked --workspace --bench report

# As root. For example: make bench-slurm ARGS='heavy greedy'
bench-slurm: build package
	@cargo test --quiet --locked --workspace --bench slurm -- $(ARGS)

test: build test-loom
	cargo test --locked --workspace --no-fail-fast

test-loom:
	$(LOOM) cargo test --locked --package gpool-wire --lib page::races

test-system: build package hardware-kit
	tests/system/fetch
	cargo test --locked --workspace --test scenarios -- --ignored

test-frameworks: build
	tests/frameworks/run

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	$(LOOM) cargo clippy --locked --package gpool-wire --all-targets -- --deny warnings
	tools=$$(tests/venv lint .ci/requirements.txt)/bin && \
	"$$tools/ruff" check . && "$$tools/ruff" format --check . && \
	"$$tools/mypy" --strict --ignore-missing-imports --allow-untyped-decorators hardware-kit && \
	git grep -lE '^#!.*[ /](ba)?sh$$' | xargs "$$tools/shellcheck"

portable:
	tools=$$(tests/venv zig hardware-kit/requirements.txt) && \
	PATH="$$tools/bin:$$PATH" CARGO_PROFILE_RELEASE_STRIP=symbols cargo zigbuild --release --locked \
		--target $(ARCH)-unknown-linux-gnu.2.17 --target-dir target/portable \
		--bin gpoold --bin gpoolctl --bin gpool-conformance --bin gpool-hardware-kit

package: portable
	@packaging/build $(PORTABLE) dist

hardware-kit: portable
	rm -rf $(KIT) && mkdir -p $(KIT)
	cp "$$(tests/venv zig hardware-kit/requirements.txt)"/lib/python*/site-packages/nvidia/*/lib/libcudart.so.1[23] $(KIT)
	cp $(addprefix $(PORTABLE)/,gpoold gpoolctl gpool-conformance) hardware-kit/frameworks.py $(KIT)
	cp $(PORTABLE)/gpool-hardware-kit $(KIT)/run
	@du -sh $(KIT)
