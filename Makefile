CARGO ?= cargo
# The whole workspace is always named, so that every target shares one build of the dependencies.
BUILD_DEMO = $(CARGO) build --workspace --bins
DEMO = $(or $(CARGO_TARGET_DIR),target)/debug/demo

.PHONY: help demo lab test model mutants e2e interop bench bench-vip agent agent-image image release-manifests set-manifest-image lint generate

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-18s %s\n", $$1, $$2 }' Makefile

demo: ## Create a cluster and upgrade it: on real hosts as root, else on simulated ones; ARGS=--small is quicker
	$(BUILD_DEMO)
	@$(DEMO) $(ARGS)

lab: ## Create that cluster and keep it up for kubectl, until Ctrl-C
	$(BUILD_DEMO)
	@$(DEMO) --keep

test: ## Run unit tests, model tests and the scenarios on simulated hosts; needs no root; QUICK=1 for fewer scenarios
	@hack/provide.sh packages age curl apt dpkg zypper dnf rpm createrepo-c util-linux
	age=$$(hack/provide.sh age) && PATH="$$age:$$PATH" REFIT_QUICK=$(QUICK) $(CARGO) test --workspace --no-fail-fast

MODEL = $(CARGO) test --release --package refit-planner --test planner -- --nocapture

model: ## Hold the invariants against 100,000 seeded runs, and every rollout of a control plane with one fault
	REFIT_MODEL_FAULTS=1 $(MODEL) safety::exhaustive
	REFIT_MODEL_SEEDS=16500 $(MODEL) safety::seeded::the_invariants
	REFIT_MODEL_SEEDS=334 $(MODEL) safety::seeded::reimaging

mutants: ## Take each safeguard out of a copy of the planner, and see that the model tests notice
	@CARGO="$(CARGO)" hack/mutants.sh

e2e: ## Run the lab scenarios on real hosts, as root; SCENARIO=word picks those with that in their names
	REFIT_BACKEND=lab $(CARGO) test --workspace --test scenarios -- $$(printf %s "$$SCENARIO" | tr A-Z a-z)

interop: ## Run refit with upstream's programs in UPSTREAM_BIN=DIR, as root; SCENARIO as above
	@test -d "$(UPSTREAM_BIN)" || { echo "set UPSTREAM_BIN to the folder of upstream's programs: see docs/lab.md" >&2; exit 1; }
	UPSTREAM_BIN="$$(realpath "$(UPSTREAM_BIN)")" REFIT_BACKEND=lab \
		$(CARGO) test --workspace --test interop -- $$(printf %s "$$SCENARIO" | tr A-Z a-z)

bench: ## Measure speed and cost, as root; with UPSTREAM_BIN=DIR, upstream's controllers too; ARGS=--help for parts
	$(BUILD_DEMO)
	test -n "$$REFIT_BINARY" || $(CARGO) build --release --package refit
	@REFIT_WAIT_SECONDS=3600 REFIT_BINARY=$$(realpath "$${REFIT_BINARY:-$(dir $(DEMO))../release/refit}") $(dir $(DEMO))bench $(ARGS)

bench-vip: ## Measure how long the API is away when the VIP's holder fails, as root; ARGS=--help for options
	$(BUILD_DEMO)
	@$(dir $(DEMO))bench-vip $(ARGS)

agent: ## Build refit-agent as one static file, and print its checksum
	@agent=$$(CARGO="$(CARGO)" hack/build-agent.sh) && sha256sum "$$agent"

agent-image: ## Build the updater's image as an OCI archive in out/, and print its checksum
	@archive=$$(CARGO="$(CARGO)" hack/build-image.sh agent) && sha256sum "$$archive"

image: ## Build the manager's image as an OCI archive in out/, and print its checksum
	@archive=$$(CARGO="$(CARGO)" hack/build-image.sh) && sha256sum "$$archive"

release-manifests: ## Make a clusterctl repository in out/; RELEASE_TAG=v0.2.0 gives it another version
	@hack/release-manifests.sh

set-manifest-image: ## Name the image of both from now on: MANIFEST_IMG=registry.example/refit MANIFEST_TAG=v0.2.0
	@hack/release-manifests.sh set-image

lint: ## Run rustfmt, clippy, shellcheck, cargo-deny and promtool
	@hack/provide.sh packages shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- -D warnings
	shellcheck .ci/run $$(find crates e2e hack -name '*.sh') crates/agent/tests/agent/bootstrap/bin/*
	bin=$$(hack/provide.sh cargo-deny) && "$$bin/cargo-deny" --locked check licenses bans sources
	bin=$$(hack/provide.sh promtool) && cd config/monitoring && \
		"$$bin/promtool" check rules alerts.yaml && "$$bin/promtool" test rules alerts.test.yaml

generate: ## Rewrite config/ and the generated files of templates/ from the code
	$(CARGO) build --quiet --workspace --example generate
	$(dir $(DEMO))examples/generate
	REFIT_REWRITE=1 $(CARGO) test --quiet --workspace --test agent the_examples
