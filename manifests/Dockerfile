# From the top of the repository: docker build -f manifests/Dockerfile -t tenantry .
FROM python:3.12-slim
COPY . /source
ENV XDG_CACHE_HOME=/opt
# For the node agent.
RUN apt-get update && apt-get install --yes --no-install-recommends nftables && rm -rf /var/lib/apt/lists
# etcd and OPA are fetched now, since a pod's root file system is read-only.
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[nats]" \
 && for program in etcd opa; do \
      ln -s "$(python -c "from federation.runtime.programs import fetch; print(fetch('$program'))")" \
        "/usr/local/bin/$program" && test -x "/usr/local/bin/$program" || exit 1; \
    done \
 && rm -rf /source /opt/rattler
USER 65532:65532
ENTRYPOINT ["tenantry"]
