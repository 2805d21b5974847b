//! The toolchains, package caches and credentials in a home directory.
//!
//! The readable paths are an allowlist, so a credential that no list here names is hidden too.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use forkcast_core::SandboxSettings;
use regex::Regex;

use super::policy::{PathAccess, SandboxPolicy};
use crate::hidden::is_python_environment;

/// Read-only, relative to the home directory.
const TOOLCHAINS: &str = "
    .rustup .pyenv .virtualenvs .local/bin .local/lib .local/pipx .local/share/pipx .local/share/uv/python
    .local/share/uv/tools .local/share/virtualenvs .local/share/pypoetry .local/share/hatch .rye .pixi/bin .pixi/envs
    .conda/envs .conda/pkgs miniconda3 anaconda3 miniforge3 mambaforge micromamba
    .nvm .volta .fnm .local/share/fnm .local/state/fnm_multishells .nodenv .npm-global .local/share/pnpm .yarn/bin
    .bun/bin .bun/install/global .deno/bin go/bin sdk .sdkman .jdks .jenv .gradle/jdks .dotnet
    .rbenv .rvm .gem/ruby .local/share/gem/ruby .ghcup .opam .elan .juliaup .swiftly
    .asdf .tool-versions .local/share/mise .config/mise/config.toml .nix-profile .local/state/nix .linuxbrew";
/// Writable, relative to the home directory. None holds programs on the `PATH`, or settings.
const PACKAGE_CACHES: &str = "
    .npm .bun/install/cache .local/share/pnpm/store .yarn/berry/cache .m2/repository .m2/wrapper .gradle/caches
    .gradle/wrapper .ivy2/cache .nuget/packages go/pkg";
/// Writable, relative to `$XDG_CACHE_HOME`, which also holds browser data and access tokens.
const XDG_PACKAGE_CACHES: &str = "
    pip uv pypoetry pipenv pdm pre-commit go-build yarn pnpm node node-gyp deno typescript ms-playwright Cypress
    puppeteer prisma composer coursier bazel bazelisk sccache ccache zig torch huggingface/hub huggingface/datasets";
/// Writable, relative to `$CARGO_HOME`.
const CARGO_CACHES: &str = "registry git .package-cache .package-cache-mutate .global-cache";
/// Hidden even if `readable` names a directory above them, or if they are links that leave the home directory.
const CREDENTIALS: &str = "
    .ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .npmrc .yarnrc.yml .pypirc .config/gh .config/gcloud
    .config/forkcast .m2/settings.xml .m2/settings-security.xml .gradle/gradle.properties .gem/credentials";
const TOOLCHAIN_VARIABLES: &str = "
    RUSTUP_HOME PYENV_ROOT VIRTUAL_ENV CONDA_PREFIX UV_PYTHON_INSTALL_DIR NVM_DIR VOLTA_HOME GOROOT JAVA_HOME
    DOTNET_ROOT ANDROID_HOME";
/// Each holds a list of files or directories that programs load.
const LIBRARY_VARIABLES: &str = "
    PYTHONPATH NODE_PATH LD_LIBRARY_PATH LIBRARY_PATH CPATH PKG_CONFIG_PATH CLASSPATH PERL5LIB GEM_HOME GEM_PATH
    R_LIBS_USER SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS";
/// Version managers look for these in every directory above the working directory.
pub const VERSION_FILES: &str = "
    .python-version .nvmrc .node-version .ruby-version .java-version .tool-versions rust-toolchain rust-toolchain.toml";
/// Registry settings, relative to the root of a toolchain. They are hidden if they hold a credential.
const TOOLCHAIN_SETTINGS: &str = ".condarc .npmrc etc/npmrc pip.conf";
const CACHE_VARIABLES: &str = "GOCACHE GOMODCACHE UV_CACHE_DIR PIP_CACHE_DIR npm_config_cache NPM_CONFIG_CACHE";
const CREDENTIAL_VARIABLES: &str = "
    AWS_SHARED_CREDENTIALS_FILE AWS_WEB_IDENTITY_TOKEN_FILE GOOGLE_APPLICATION_CREDENTIALS KUBECONFIG DOCKER_CONFIG
    GNUPGHOME NETRC NPM_CONFIG_USERCONFIG HF_TOKEN_PATH";

/// A token, a password, or a URL that includes one.
static CREDENTIAL_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)token|secret|passw|key\W*=|://[^/\s]+@").expect("the pattern is valid"));

/// `$HOME`, and the account's own home directory if that differs.
pub fn list_home_directories() -> Vec<PathBuf> {
    let user_id = rustix::process::geteuid().as_raw().to_string();
    let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let account_home = accounts.lines().find_map(|line| {
        let fields: Vec<_> = line.split(':').collect();
        fields.get(5).filter(|_| fields[2] == user_id).map(PathBuf::from)
    });
    // A system account's home is often a system directory such as /usr/sbin.
    let account_home = account_home.filter(|home| home.starts_with("/home") || home.starts_with("/root"));
    let mut homes: Vec<_> =
        std::env::home_dir().into_iter().chain(account_home).filter(|home| home.is_absolute()).collect();
    homes.dedup();
    homes
}

/// The paths that stay readable, some of which may not exist.
pub fn list_toolchains(homes: &[PathBuf]) -> Vec<PathBuf> {
    let mut paths = join_names(homes, TOOLCHAINS);
    paths.extend(read_path_variables(TOOLCHAIN_VARIABLES));
    paths.extend(join_names(&list_cargo_homes(homes), "bin config config.toml"));
    for directory in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
        match directory.parent() {
            Some(prefix) if is_python_environment(prefix) => paths.push(prefix.to_owned()),
            Some(prefix) if directory.ends_with("bin") && !homes.iter().any(|home| home == prefix) => {
                paths.extend(join_names(&[prefix.to_owned()], "bin lib lib64 libexec include"));
            }
            _ => paths.push(directory),
        }
    }
    paths
}

/// The libraries and certificates that the environment names, some of which may not exist.
pub fn list_libraries() -> Vec<PathBuf> {
    let lists: Vec<_> = LIBRARY_VARIABLES.split_whitespace().filter_map(std::env::var_os).collect();
    lists.iter().flat_map(std::env::split_paths).collect()
}

/// The paths that stay writable, some of which may not exist.
pub fn list_package_caches(homes: &[PathBuf]) -> Vec<PathBuf> {
    let mut paths = join_names(homes, PACKAGE_CACHES);
    paths.extend(join_names(&list_cargo_homes(homes), CARGO_CACHES));
    paths.extend(join_names(&list_cache_homes(homes), XDG_PACKAGE_CACHES));
    paths.extend(read_path_variables(CACHE_VARIABLES));
    paths
}

/// The paths that hold credentials, some of which may not exist.
pub fn list_credentials(homes: &[PathBuf]) -> Vec<PathBuf> {
    let cargo_homes = list_cargo_homes(homes);
    let mut hub_homes = join_names(&list_cache_homes(homes), "huggingface");
    hub_homes.extend(read_path_variables("HF_HOME"));
    let mut paths = join_names(homes, CREDENTIALS);
    paths.extend(join_names(&cargo_homes, "credentials credentials.toml"));
    paths.extend(join_names(&hub_homes, "token stored_tokens"));
    paths.extend(join_names(&list_cache_homes(homes), "pypoetry/auth.toml"));
    paths.extend(join_names(&read_path_variables("XDG_CONFIG_HOME"), "forkcast gh gcloud"));
    paths.extend(read_path_variables(CREDENTIAL_VARIABLES));
    paths.extend(["/run/secrets", "/var/run/secrets"].map(PathBuf::from));
    let mut roots = join_names(homes, TOOLCHAINS);
    for directory in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
        roots.extend(directory.parent().map(Path::to_owned));
    }
    roots.retain(|root| homes.iter().any(|home| root.starts_with(home)) && root.is_dir());
    for config in [join_names(&cargo_homes, "config config.toml"), join_names(&roots, TOOLCHAIN_SETTINGS)].concat() {
        if fs::read_to_string(&config).is_ok_and(|text| CREDENTIAL_PATTERN.is_match(&text)) {
            paths.push(config);
        }
    }
    paths
}

/// Creates the command's `$XDG_CACHE_HOME` in `temporary`, with links to the user's package caches and to the
/// caches that `settings` grants.
pub fn create_private_cache(temporary: &Path, settings: &SandboxSettings) -> PathBuf {
    let private_cache = temporary.join(".cache");
    let _ = fs::create_dir(&private_cache);
    if let Some(user_cache) = list_cache_homes(&list_home_directories()).first() {
        let granted =
            settings.writable.iter().chain(&settings.readable).filter_map(|path| path.strip_prefix(user_cache).ok());
        for name in granted.chain(XDG_PACKAGE_CACHES.split_whitespace().map(Path::new)) {
            let link = private_cache.join(name);
            if let (Some(parent), Ok(target)) = (link.parent(), user_cache.join(name).canonicalize()) {
                // A tool rebuilds a cache that it does not find.
                let _ = fs::create_dir_all(parent).and_then(|()| std::os::unix::fs::symlink(target, &link));
            }
        }
    }
    private_cache
}

/// Points the variables that name an output directory at `private_cache`, unless `policy` lets the command write there.
pub fn redirect_caches(command: &mut Command, policy: &SandboxPolicy, private_cache: &Path) {
    let is_writable =
        |path: &Path| policy.get_access(&path.canonicalize().unwrap_or(path.into())) == PathAccess::Writable;
    let home = std::env::home_dir().unwrap_or_default();
    let get_directory = |variable, default| read_path_variables(variable).pop().unwrap_or(home.join(default));
    if !is_writable(&get_directory("XDG_CACHE_HOME", ".cache")) {
        command.env("XDG_CACHE_HOME", private_cache);
    }
    if !is_writable(&get_directory("npm_config_cache NPM_CONFIG_CACHE", ".npm")) {
        command.env_remove("NPM_CONFIG_CACHE").env("npm_config_cache", private_cache.join("npm"));
    }
    // Twins that shared a target directory would run each other's binaries.
    if read_path_variables("CARGO_TARGET_DIR").iter().any(|directory| !is_writable(directory)) {
        command.env("CARGO_TARGET_DIR", private_cache.join("cargo-target"));
    }
}

fn list_cargo_homes(homes: &[PathBuf]) -> Vec<PathBuf> {
    [read_path_variables("CARGO_HOME"), join_names(homes, ".cargo")].concat()
}

fn list_cache_homes(homes: &[PathBuf]) -> Vec<PathBuf> {
    [read_path_variables("XDG_CACHE_HOME"), join_names(homes, ".cache")].concat()
}

/// Each of the whitespace-separated `names` under each of `directories`.
fn join_names(directories: &[PathBuf], names: &str) -> Vec<PathBuf> {
    directories.iter().flat_map(|directory| names.split_whitespace().map(|name| directory.join(name))).collect()
}

/// The absolute paths that the whitespace-separated environment `variables` hold.
fn read_path_variables(variables: &str) -> Vec<PathBuf> {
    let values = variables.split_whitespace().filter_map(std::env::var_os);
    values.map(PathBuf::from).filter(|path| path.is_absolute()).collect()
}
