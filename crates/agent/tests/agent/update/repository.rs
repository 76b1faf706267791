//! Real packages, in a repository on loopback.

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use aws_lc_rs::digest::{SHA256, digest};
use axum::response::IntoResponse;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

#[derive(Clone, Copy, Default)]
pub struct Package {
    pub name: &'static str,
    pub version: u8,
    /// Another package, and its least version.
    pub needs: Option<(&'static str, u8)>,
    /// Only an rpm can.
    pub obsoletes: Option<&'static str>,
    pub security: bool,
    /// A deb's postinst then runs the scratch root's `/hook`. An rpm fails to install.
    pub scripted: bool,
}

pub fn package(name: &'static str, version: u8) -> Package {
    Package { name, version, ..Package::default() }
}

impl Package {
    /// From 30 on, a version is a minor of Kubernetes.
    fn upstream(&self) -> String {
        if self.version < 30 { self.version.to_string() } else { format!("1.{}.0", self.version) }
    }

    fn file(&self) -> String {
        match self.name {
            "kernel" => format!("boot/vmlinuz-6.{}.0-test", self.version),
            name => format!("opt/{name}"),
        }
    }
}

pub fn put(path: impl AsRef<Path>, contents: &str) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

pub fn run(command: &mut Command) -> String {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; `make test` provides it"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub struct Repository {
    folder: PathBuf,
    pub url: String,
    reachable: Arc<AtomicBool>,
}

impl Repository {
    pub async fn serve(folder: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let repository = Self { folder: folder.clone(), url, reachable: Arc::new(true.into()) };
        let reachable = repository.reachable.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let folder = folder.clone();
                let answer = service_fn(move |request: Request<Incoming>| {
                    let file =
                        fs::read(folder.join(&request.uri().path()[1..])).or(Err(StatusCode::NOT_FOUND));
                    async { Ok::<_, Infallible>(file.into_response()) }
                });
                if reachable.load(Ordering::SeqCst) {
                    tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), answer));
                }
            }
        });
        repository
    }

    pub fn set_reachable(&self, reachable: bool) {
        self.reachable.store(reachable, Ordering::SeqCst);
    }

    pub fn path(&self, package: &Package, extension: &str) -> PathBuf {
        self.folder.join(format!("{}-{}.{extension}", package.name, package.upstream()))
    }

    /// In two suites, as Debian has them.
    pub fn publish_debs(&self, packages: &[Package]) {
        let measure = |bytes: &[u8]| (hex::encode(digest(&SHA256, bytes)), bytes.len());
        for (suite, security) in [("stable", false), ("stable-security", true)] {
            let mut index = String::new();
            for package in packages.iter().filter(|package| package.security == security) {
                let (control, deb) = (self.build_deb(package), self.path(package, "deb"));
                let ((sum, size), name) =
                    (measure(&fs::read(&deb).unwrap()), deb.file_name().unwrap().display());
                index += &format!("{control}Filename: {name}\nSize: {size}\nSHA256: {sum}\n\n");
            }
            let ((sum, size), list) = (measure(index.as_bytes()), "main/binary-all/Packages");
            put(self.folder.join(format!("dists/{suite}/{list}")), &index);
            let release = format!(
                "Suite: {suite}\nComponents: main\nDate: Wed, 01 Jan 2025 00:00:00 UTC\nSHA256:\n {sum} {size} {list}\n"
            );
            put(self.folder.join(format!("dists/{suite}/Release")), &release);
        }
    }

    /// Returns its control file.
    fn build_deb(&self, package: &Package) -> String {
        let (Package { name, version, .. }, tree) = (package, self.path(package, "tree"));
        let needs =
            package.needs.map(|(name, least)| format!("Depends: {name} (>= {least})\n")).unwrap_or_default();
        let control = format!(
            "Package: {name}\nVersion: {}-1\nArchitecture: all\nMaintainer: test\n{needs}Description: test\n",
            package.upstream()
        );
        put(tree.join("DEBIAN/control"), &control);
        put(tree.join(package.file()), &version.to_string());
        let mut executable = vec![tree.join("DEBIAN")];
        if package.scripted {
            put(tree.join("DEBIAN/postinst"), "#!/bin/sh\ncd \"${DPKG_ROOT:?}\" && . ./hook\n");
            executable.push(tree.join("DEBIAN/postinst"));
        }
        for path in executable {
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        let build = ["--root-owner-group", "-Znone", "--build"];
        run(Command::new("dpkg-deb").args(build).args([tree, self.path(package, "deb")]));
        control
    }

    pub fn publish_rpms(&self, packages: &[Package]) {
        let work = self.folder.with_file_name("rpmbuild");
        let specs = packages.iter().map(|package| {
            let path = work.join(format!("{}-{}.spec", package.name, package.version));
            put(&path, &spec(package));
            path
        });
        let macros = [
            format!("_topdir {}", work.display()),
            format!("_dbpath {}/db", work.display()),
            format!("_rpmdir {}", self.folder.display()),
            "_build_name_fmt %%{NAME}-%%{VERSION}.rpm".into(),
            "__os_install_post %{nil}".into(),
        ];
        let defines = macros.iter().flat_map(|definition| ["--define", definition]);
        run(Command::new("rpmbuild").args(["--quiet", "-bb"]).args(defines).args(specs));
        run(Command::new("createrepo_c").args(["--quiet", "--no-database"]).arg(&self.folder));
        let advisories: String = packages.iter().filter(|package| package.security).map(advisory).collect();
        put(work.join("updateinfo.xml"), &format!("<updates>{advisories}</updates>"));
        run(Command::new("modifyrepo_c").args([work.join("updateinfo.xml"), self.folder.join("repodata")]));
    }
}

fn spec(package: &Package) -> String {
    let (Package { name, version, .. }, file) = (package, package.file());
    let needs = package.needs.map(|(name, least)| format!("Requires: {name} >= {least}")).unwrap_or_default();
    let obsoletes = package.obsoletes.map(|name| format!("Obsoletes: {name}")).unwrap_or_default();
    let upstream = package.upstream();
    let beside = if *name == "kernel" { "Provides: installonlypkg(kernel) multiversion(kernel)" } else { "" };
    // Lua is built into rpm, and the scratch root has no shell.
    let script = if package.scripted { "%pre -p <lua>\nerror('no luck')" } else { "" };
    format!(
        "Name: {name}\nVersion: {upstream}\nRelease: 1\nSummary: <test>\nLicense: MIT\nBuildArch: noarch\n\
         AutoReqProv: no\n{needs}\n{obsoletes}\n{beside}\n%description\ntest\n\
         %install\ninstall -D /dev/null %{{buildroot}}/{file}\nprintf {version} >%{{buildroot}}/{file}\n\
         %files\n/{file}\n{script}\n"
    )
}

fn advisory(Package { name, version, .. }: &Package) -> String {
    format!(
        r#"<update type="security" status="stable" version="1" from="test"><id>FIX-{name}</id><title>fix</title>
        <pkglist><collection><package name="{name}" epoch="0" version="{version}" release="1" arch="noarch">
        <filename>{name}-{version}.rpm</filename></package></collection></pkglist></update>"#
    )
}
