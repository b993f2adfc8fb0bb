# shellcheck shell=bash
# Sourced by scripts/run and scripts/test, which set $root. Written for bash 3.2, the one macOS ships.
#
# Each need_* function checks with shell builtins, so it costs nothing when nothing is missing. Its install_*
# partner runs under the lock and checks again, since another process may have done the work meanwhile.

venv=${root:?}/.venv

say() { printf 'stillframe: %s\n' "$*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }

# Runs a command while no other set-up runs, with its output on stderr and the caller's input left unread.
# The kernel frees the lock however the process ends. macOS has no flock command.
locked() {
    mkdir -p "$root/.cache"
    (
        if have flock; then flock 9; else perl -e 'open(my $f, ">&=", 9) or die $!; flock($f, 2) or die $!'; fi
        cd "$root" || exit
        "$@"
    ) 9>"$root/.cache/setup.lock" </dev/null >&2
}

# A stamp holds the clone's path and a copy of the file that was installed from. Dates would not do, since a
# checkout changes them.
stamped() {
    local stamp='' source=''
    [[ -f $1 ]] || return 1
    IFS= read -r -d '' stamp <"$1" || true
    IFS= read -r -d '' source <"$2" || true
    [[ $stamp == "$root"$'\n'"$source" ]]
}

stamp() { { printf '%s\n' "$root"; cat "$2"; } >"$1"; }

# system_install "DEBIAN PACKAGES" "HOMEBREW FORMULAS"; fails where neither can be used without a password.
# shellcheck disable=SC2086
system_install() {
    local apt_get=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    if have apt-get; then
        if [[ $EUID != 0 ]]; then
            sudo -n true 2>/dev/null || return 1
            apt_get=(sudo -n "${apt_get[@]}")
        fi
        say "installing $1"
        "${apt_get[@]}" update || true # One broken source fails the update, and the others are still of use.
        "${apt_get[@]}" install -y --no-install-recommends $1
    elif have brew; then
        say "installing $2"
        brew install $2
    else
        return 1
    fi
}

is_recent_python() { "$1" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

# Debian ships Python without ensurepip, which a virtual environment needs.
find_python() {
    local name
    for name in ${PYTHON:+"$PYTHON"} python3 python3.{15,14,13,12,11} python {/usr,/usr/local,/opt/homebrew}/bin/python3; do
        if is_recent_python "$name" && "$name" -I -c 'import ensurepip' 2>/dev/null; then
            printf '%s\n' "$name"
            return
        fi
    done
    return 1
}

# The commands in a virtual environment hold its path, so one that was moved or copied is of no use.
venv_works() {
    local made_in=$root
    [[ ! -f $venv/.stamp-run ]] || IFS= read -r made_in <"$venv/.stamp-run"
    [[ $made_in == "$root" ]] && is_recent_python "$venv/bin/python"
}

make_venv() {
    local python
    python=$(find_python) || { system_install "python3 python3-venv" python && python=$(find_python); } ||
        die "Python 3.11 or later, with its venv module, is needed; install it, or set PYTHON to its path"
    say "creating $venv"
    "$python" -I -m venv --clear "$venv"
}

has_package() { [[ -x $venv/bin/python && -x $venv/bin/stillframe ]] && stamped "$venv/.stamp-$1" "$root/pyproject.toml"; }

install_package() {
    local target=.
    ! has_package "$1" || return 0
    venv_works || make_venv
    "$venv/bin/python" -I -c 'import pip' 2>/dev/null || "$venv/bin/python" -I -m ensurepip
    [[ $1 == run ]] || target=".[$1]"
    say "installing the Python packages"
    "$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check --editable "$target" ||
        die "pip could not install the packages; its reason is above"
    stamp "$venv/.stamp-run" pyproject.toml
    stamp "$venv/.stamp-$1" pyproject.toml
}

# need_package run|dev
need_package() { has_package "$1" || locked install_package "$1"; }

has_browser() {
    local browser=''
    [[ -z ${CHROME_PATH:-} ]] || return 0
    [[ -f $venv/.browser ]] && IFS= read -r browser <"$venv/.browser" && [[ -x $browser ]]
}

install_browser() {
    local browser
    ! has_browser || return 0
    browser=$("$venv/bin/stillframe" install-browser) && printf '%s\n' "$browser" >"$venv/.browser"
}

need_browser() { has_browser || locked install_browser; }

install_tool() {
    have "$1" || { system_install "$2" "$3" && have "$1"; } ||
        die "the tests need $1; install $2 (Debian, Ubuntu) or $3 (Homebrew)"
}

# need_tool COMMAND "DEBIAN PACKAGES" "HOMEBREW FORMULAS"
need_tool() { have "$1" || locked install_tool "$@"; }

has_node_packages() { stamped "$root/node_modules/.stamp" "$root/package.json"; }

install_node_packages() {
    ! has_node_packages || return 0
    say "installing the JavaScript tools"
    npm install --include=dev --engine-strict --no-package-lock --no-audit --no-fund --loglevel=error ||
        die "npm could not install the JavaScript tools; its reason is above"
    stamp node_modules/.stamp package.json
}

need_node_packages() { has_node_packages || locked install_node_packages; }
