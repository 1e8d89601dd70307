//! A real Gitea on loopback. The fleet's tests use this file too.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const NOBODY: u32 = 65534;

/// `maintainer` owns the empty repository `project`, `robot` may write to it, and `stranger` may read it.
pub struct Server {
    pub site: String,
    /// Of those three users.
    pub tokens: [String; 3],
    child: Child,
    _dir: tempfile::TempDir,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_mins(3), "Gitea never got ready");
        std::thread::sleep(Duration::from_millis(50));
    }
}

impl Server {
    pub fn start(program: &Path) -> Self {
        assert!(program.exists(), "Gitea is missing; run scripts/install-tools");
        let dir = tempfile::tempdir().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (site, path) = (format!("http://127.0.0.1:{port}"), dir.path().display());
        let settings = format!(
            "WORK_PATH={path}\n[server]\nHTTP_ADDR=127.0.0.1\nHTTP_PORT={port}\nROOT_URL={site}\nDISABLE_SSH=true\nOFFLINE_MODE=true\n\
             [database]\nDB_TYPE=sqlite3\nPATH={path}/db\nSQLITE_JOURNAL_MODE=WAL\nSQLITE_TIMEOUT=60000\n[security]\nINSTALL_LOCK=true\n\
             [actions]\nENABLED=false\n[oauth2]\nENABLED=false\n[cron.update_checker]\nENABLED=false\n"
        );
        std::fs::write(dir.path().join("app.ini"), settings).unwrap();
        // Gitea refuses root, and another user may not reach the checkout. Its hooks call it by this path.
        output(Command::new("cp").arg(program).arg(dir.path()));
        let is_root = rustix::process::geteuid().is_root();
        if is_root {
            output(Command::new("chown").args(["-R", "nobody"]).arg(dir.path()));
        }
        let gitea = |args: &str| {
            let mut command = Command::new(dir.path().join("gitea"));
            command
                .args(["--config", "app.ini"])
                .args(args.split(' '))
                .current_dir(dir.path())
                .env_clear();
            command
                .env("PATH", "/usr/local/bin:/usr/bin:/bin")
                .env("HOME", dir.path())
                .env("GITEA_CUSTOM", dir.path());
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        output(&mut gitea("migrate"));
        let tokens = ["maintainer", "robot", "stranger"].map(|name| {
            let create = format!(
                "admin user create --username {name} --password for-tests-only-1 --email {name}@example.com \
                 --must-change-password=false --access-token"
            );
            output(&mut gitea(&create)).split_whitespace().find(|word| word.len() == 40).unwrap().to_owned()
        });
        let child = gitea("web").stdout(Stdio::null()).spawn().unwrap();
        let server = Self { site, tokens, child, _dir: dir };
        until(|| ureq::get(format!("{}/api/healthz", server.site)).call().is_ok());
        let owner = &server.tokens[0];
        server.api(
            owner,
            "POST",
            "/user/repos",
            json!({"name": "project", "default_branch": "main"}),
        );
        server.api(
            owner,
            "PUT",
            "/repos/maintainer/project/collaborators/robot",
            json!({"permission": "write"}),
        );
        server
    }

    pub fn url(&self) -> String {
        format!("{}/maintainer/project.git", self.site)
    }

    /// The same, with the maintainer's login.
    pub fn push_url(&self) -> String {
        self.url().replace("//", &format!("//maintainer:{}@", self.tokens[0]))
    }

    pub fn wait_for_first_push(&self) {
        until(|| {
            self.api(&self.tokens[0], "GET", "/repos/maintainer/project", Value::Null)["empty"]
                == false
        });
    }

    pub fn api(&self, token: &str, method: &str, path: &str, body: Value) -> Value {
        self.try_api(token, method, path, body)
            .unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    pub fn try_api(
        &self,
        token: &str,
        method: &str,
        path: &str,
        body: Value,
    ) -> Result<Value, ureq::Error> {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}/api/v1{path}", self.site));
        let request = request
            .header("authorization", format!("token {token}"))
            .header("content-type", "application/json");
        let mut response = match body {
            Value::Null => ureq::run(request.body(()).unwrap()),
            body => ureq::run(request.body(body.to_string()).unwrap()),
        }?;
        Ok(serde_json::from_str(&response.body_mut().read_to_string()?).unwrap_or_default())
    }
}
