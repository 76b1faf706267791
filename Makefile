CARGO ?= cargo
# The whole workspace is always named, so that every target shares one build of the dependencies.
BUILD_DEMO = $(CARGO) build --workspace --bins
DEMO = $(or $(CARGO_TARGET_DIR),target)/debug/demo

.PHONY: help demo lab test e2e bench-vip agent lint generate

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

demo: ## Create a cluster and upgrade it: on real hosts as root, else on simulated ones
	$(BUILD_DEMO)
	@$(DEMO)

lab: ## Create that cluster and keep it up for kubectl, until Ctrl-C
	$(BUILD_DEMO)
	@$(DEMO) --keep

test: ## Run unit tests, model tests and the scenarios on simulated hosts; needs no root
	$(CARGO) test --workspace --no-fail-fast

e2e: ## Run the lab scenarios on real hosts, as root; SCENARIO=word picks those with that in their names
	REFIT_BACKEND=lab $(CARGO) test --workspace --test scenarios -- $$(printf %s "$$SCENARIO" | tr A-Z a-z)

bench-vip: ## Measure how long the API is away when the VIP's holder fails, as root; ARGS=--help for options
	$(BUILD_DEMO)
	@$(dir $(DEMO))bench-vip $(ARGS)

agent: ## Build refit-agent as one static file, and print its checksum
	@agent=$$(CARGO="$(CARGO)" hack/build-agent.sh) && sha256sum "$$agent"

lint: ## Run rustfmt, clippy and shellcheck
	@hack/provide.sh packages shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- -D warnings
	shellcheck hack/*.sh e2e/src/lab/*.sh .ci/run

generate: ## Rewrite config/ and templates/vip/keepalived/ from the code
	$(CARGO) run --quiet --package refit-controllers --example generate
	REFIT_REWRITE=1 $(CARGO) test --quiet --package refit-agent --test agent the_examples
