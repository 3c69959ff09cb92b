# From the top of the repository: docker build -f manifests/Dockerfile -t tenantry .
# .dockerignore lists the only files that reach the build, and the source stays in the first stage.
FROM python:3.12-slim-trixie AS build
COPY . /source
ENV XDG_CACHE_HOME=/opt/programs
RUN python -m venv /opt/tenantry \
 && /opt/tenantry/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[nats]"
# OPA is fetched now, since a pod's root file system is read-only.
RUN ln -s "$(/opt/tenantry/bin/python -c 'from federation.runtime.programs import fetch; print(fetch("opa"))')" \
      /opt/tenantry/bin/opa \
 && test -x /opt/tenantry/bin/opa

FROM python:3.12-slim-trixie
# The chart runs this etcd. It opens the data of 3.4, which 3.6 would not.
ARG ETCD_VERSION=3.5.16
# nftables is for the node agent.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends nftables "etcd-server=${ETCD_VERSION}-*" \
 && rm -rf /var/lib/apt/lists
COPY --from=build /opt/tenantry /opt/tenantry
COPY --from=build /opt/programs/tenantry /opt/programs/tenantry
ENV PATH=/opt/tenantry/bin:$PATH
USER 65532:65532
ENTRYPOINT ["tenantry"]
