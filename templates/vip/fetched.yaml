# Fetches the agent, for hosts whose image holds keepalived and curl only. Put these commands before those of
# baked.yaml, and fill in:
#
#   AGENT_URL     where hosts can fetch the file that `make agent` builds, such as the server of your images
#   AGENT_SHA256  the checksum that `make agent` prints; a host that gets another file stops before kubeadm
preKubeadmCommands:
  - curl --fail --silent --show-error --location --retry 10 --retry-connrefused --max-time 120
    --output /run/refit-agent.fetched '${AGENT_URL}' || exit
  - echo '${AGENT_SHA256}  /run/refit-agent.fetched' | sha256sum --check --strict || exit
  - install -m 755 /run/refit-agent.fetched /usr/local/bin/refit-agent && rm /run/refit-agent.fetched || exit
