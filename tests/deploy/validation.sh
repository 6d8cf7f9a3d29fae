# shellcheck shell=bash disable=SC2154
# What is validated and not run: the alert rules, the unit and the manifests.

test_prometheus() {
  local promtool=$tools/prometheus/usr/bin/promtool net=$work/scraped host=127.$((RANDOM % 200 + 20)).0.1 router
  dist/bin/martlet init "$net" "a=$host" "b=$host" --admin-from a >/dev/null
  dist/bin/martlet init "$net/group" "c=${host%1}2" --instances 3 >/dev/null
  env -u MARTLET_DATA dist/bin/martlet run "$net"/[ab]/routerconfig.xml >/dev/null 2>&1 &
  for index in 0 1 2; do
    dist/bin/martlet run "$net/group/c/routerconfig-$index.xml" --instance $index >/dev/null 2>&1 &
  done
  for router in "$net/group" "$net"; do
    # shellcheck disable=SC1091
    . "$router/admin.env"
    dist/bin/martlet ready --wait 60s
    eventually dist/bin/martlet durable create $'we"ird\\\n$name' --topic 'a.%'
    dist/bin/martlet queue create limited --max-messages 10
    dist/bin/martlet pub a.b hello
    curl --silent --show-error --fail --noproxy '*' --cacert "$router/ca.pem" \
      --user "prometheus:$(cat "$router/prometheus.password")" \
      "https://$MARTLET_ADMIN/metrics" >"$work/metrics"
    "$promtool" check metrics <"$work/metrics"
    cat "$work/metrics" >>"$work/all-metrics"
  done
  for metric in $(grep -oh 'martlet_[a-z_]*' deploy/prometheus/alerts.yml deploy/grafana/martlet.json | sed 's/_bucket$//' | sort -u); do
    grep -q "^# TYPE $metric " "$work/all-metrics" || { say "a rule or a panel names $metric, which no router has"; return 1; }
  done
  cp deploy/prometheus/*.yml "$net"
  "$promtool" check config "$net/prometheus.yml"
  "$promtool" check rules deploy/prometheus/alerts.yml
  "$promtool" test rules tests/deploy/alerts.yml
}

test_systemd() {
  # It checks that the programs exist.
  sed "s|/usr/local/bin|$PWD/dist/bin|" deploy/systemd/martlet.service >"$work/martlet.service"
  systemd-analyze verify "$work/martlet.service" 2>&1 | tee "$work/unit.log"
  ! grep -q martlet "$work/unit.log"
}

test_kubernetes() {
  local host=127.$((RANDOM % 200 + 20)).0.3 k8s=$work/k8s
  dist/bin/martlet init "$k8s" "core=$(echo martlet-{0,1,2}.martlet-instances | tr ' ' ,)" --also-host martlet >/dev/null
  openssl genrsa -out "$k8s/accounts.key" 2048 2>/dev/null
  echo "token$$,tester,tester,system:masters" >"$k8s/tokens.csv"
  "$tools/bin/etcd" --data-dir "$k8s/etcd" --listen-client-urls "http://$host:23790" --advertise-client-urls "http://$host:23790" \
    --listen-peer-urls "http://$host:23800" >"$k8s/etcd.log" 2>&1 &
  "$tools/bin/kube-apiserver" --etcd-servers "http://$host:23790" --bind-address "$host" --advertise-address "$host" \
    --secure-port 16443 --cert-dir "$k8s/certificates" --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
    --token-auth-file "$k8s/tokens.csv" --service-account-issuer test --service-account-key-file "$k8s/accounts.key" \
    --service-account-signing-key-file "$k8s/accounts.key" >"$k8s/apiserver.log" 2>&1 &
  local kubectl=(env "NO_PROXY=$host" "$tools/bin/kubectl" --kubeconfig /dev/null --cache-dir "$k8s/cache" --server "https://$host:16443"
    --certificate-authority "$k8s/certificates/apiserver.crt" --token "token$$" --warnings-as-errors)
  eventually "${kubectl[@]}" get --raw /readyz
  eventually "${kubectl[@]}" label namespace default pod-security.kubernetes.io/warn=restricted
  "${kubectl[@]}" create secret generic martlet --from-file "$k8s/core"
  "${kubectl[@]}" apply --validate=strict --filename deploy/kubernetes/martlet.yaml
}
