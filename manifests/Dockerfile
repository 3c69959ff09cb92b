# From the top of the repository: docker build -f manifests/Dockerfile -t tenantry .
FROM python:3.12-slim
COPY . /source
ENV XDG_CACHE_HOME=/opt
# The hub's own etcd is fetched now, since a pod's root file system is read-only.
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source \
 && ln -s "$(python -c 'from federation.runtime.programs import fetch; print(fetch("etcd"))')" /usr/local/bin/etcd \
 && rm -rf /source /opt/rattler
USER 65532:65532
ENTRYPOINT ["tenantry"]
