# shellcheck shell=bash disable=SC2154
# The Debian package, in a fresh Debian root.

test_package() {
  local root=$work/debian host=127.$((RANDOM % 200 + 20)).0.4 package router
  package=$(scripts/package-deb)
  debootstrap --variant=minbase bookworm "$root" >"$work/debootstrap.log"
  cp "$package" "$root/tmp/martlet.deb"
  # With no /proc in the root, the loader cannot find the binary's own folder.
  local inside=(env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin LD_ORIGIN_PATH=/usr/bin chroot)
  local martlet=("${inside[@]}" --userspec martlet:martlet "$root" martlet)
  "${inside[@]}" "$root" dpkg --install /tmp/martlet.deb
  for file in lib/systemd/system/martlet.service usr/share/man/man1/martlet{,-network-renew}.1.gz \
    usr/share/bash-completion/completions/martlet usr/share/martlet/martlet.json; do
    [ -s "$root/$file" ] || { say "the package lacks $file"; return 1; }
  done
  "${martlet[@]}" check /etc/martlet/routerconfig.xml

  "${martlet[@]}" init /tmp/net "shop=$host" >/dev/null
  cp -rpT "$root/tmp/net/shop" "$root/etc/martlet"
  local client=("${inside[@]}" "$root" sh -c '. /tmp/net/admin.env && exec martlet "$@"' martlet)
  for round in first again; do
    "${martlet[@]}" run /etc/martlet/routerconfig.xml --data /var/lib/martlet/store 2>>"$work/package.log" &
    router=$!
    "${client[@]}" ready --wait 60s
    if [ $round = first ]; then
      "${client[@]}" sub orders --durable billing --count 0
      "${client[@]}" pub orders kettle
    else
      "${client[@]}" sub orders --durable billing --idle 2s | grep kettle
    fi
    kill $router
    wait $router
    # Neither the store nor the key goes with the package.
    "${inside[@]}" "$root" sh -c 'dpkg --purge martlet && dpkg --install /tmp/martlet.deb' >/dev/null
  done
}
