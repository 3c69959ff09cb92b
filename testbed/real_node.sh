# The first process of a node, inside its private namespaces. real_node.py starts it.
set -euo pipefail
echo started
read -r number
exec >node.log 2>&1

mount --make-rprivate /
mount --make-rshared /
for directory in /run /var/lib /var/log; do
  mount -t tmpfs tmpfs "$directory"
done
mkdir /var/lib/data
mount --no-canonicalize --bind data /var/lib/data

umount --recursive /sys/fs/cgroup
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for controller in $CONTROLLERS; do
  mkdir "/sys/fs/cgroup/$controller"
  mount -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller"
done

# These belong to the whole host. The kubelet finds its wishes already met, and so writes none.
while read -r setting value; do
  echo "$value" >"/run/${setting##*/}"
  mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
done <<SETTINGS
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
SETTINGS

# There is no default route: nothing in here can reach further than the test bed.
address=10.200.$number.2
hostname "$NAME"
ip addr add "$address/30" dev eth0
ip link set lo up
ip link set eth0 up

mkdir /run/cni
cat >/run/cni/pods.conflist <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods0", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.201.$number.0/24"}}]}
JSON
cat >containerd.toml <<TOML
version = 2
root = "$PWD/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$IMAGE"
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {bin_dir = "$CNI", conf_dir = "/run/cni"}
TOML
cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {nodefs.available: 0%}
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /run/volume-plugins
YAML

containerd --config containerd.toml >containerd.log 2>&1 &
ctr --connect-timeout 60s --namespace k8s.io images import image.tar
"$KUBELET" --config kubelet.yaml --kubeconfig kubeconfig --node-ip "$address" \
  --node-labels pool=general >kubelet.log 2>&1 &
wait -n
