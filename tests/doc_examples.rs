//! Every XML example in the README and under `docs/` is a whole configuration file, which
//! `martlet check` accepts with no error and no warning.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

/// The docs have at least this many examples. Finding fewer means that the search is broken.
const FEWEST_EXAMPLES: usize = 15;

/// One `xml` code block.
struct Example {
    /// The page and the line at which the block starts.
    place: String,
    xml: String,
}

/// Every Markdown file in a folder and its subfolders.
fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

fn examples_in(page: &Path) -> Vec<Example> {
    let text = fs::read_to_string(page).unwrap();
    let mut lines = text.lines().map(str::trim).zip(1..);
    let mut examples = Vec::new();
    while let Some((_, number)) = lines.find(|(line, _)| *line == "```xml") {
        let block: Vec<&str> =
            lines.by_ref().map(|(line, _)| line).take_while(|line| *line != "```").collect();
        let place = format!("{}:{number}", page.display());
        examples.push(Example { place, xml: block.join("\n") });
    }
    examples
}

/// A hash for the examples' users, made as the docs say.
fn password_hash() -> String {
    let mut passwd = Command::new(env!("CARGO_BIN_EXE_martlet"))
        .arg("passwd")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    passwd.stdin.take().unwrap().write_all(b"kettles\n").unwrap();
    let output = passwd.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// A folder with the files that the examples name, and a value for each variable that they use.
struct Sandbox {
    folder: tempfile::TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Sandbox {
    fn new() -> Self {
        let hash = password_hash();
        let sandbox = Self {
            folder: tempfile::tempdir().unwrap(),
            variables: vec![
                ("ROOT_HASH", hash.clone()),
                ("ALICE_HASH", hash),
                ("LINK_PASSWORD", "secret".into()),
                ("LDAP_PASSWORD", "secret".into()),
                ("INSTANCE_PASSWORD", "secret".into()),
                ("MARTLET_INSTANCE", "a".into()),
                ("N", "0".into()),
            ],
        };
        let init = sandbox.martlet(&["init", "net", "hq", "shop117"]);
        assert!(init.status.success(), "{init:?}");
        for (made, named) in [
            ("net/hq/router.pem", "hq.pem"),
            ("net/hq/router.key", "hq.key"),
            ("net/shop117/router.pem", "shop117.pem"),
            ("net/shop117/router.key", "shop117.key"),
            ("net/ca.pem", "clients-ca.pem"),
            ("net/ca.pem", "routers-ca.pem"),
        ] {
            fs::copy(sandbox.folder.path().join(made), sandbox.folder.path().join(named)).unwrap();
        }
        sandbox
    }

    fn martlet(&self, arguments: &[&str]) -> Output {
        Command::new(env!("CARGO_BIN_EXE_martlet"))
            .args(arguments)
            .current_dir(self.folder.path())
            .envs(self.variables.iter().cloned())
            .output()
            .unwrap()
    }

    /// What is wrong with an example, if anything.
    fn problem_with(&self, xml: &str) -> Option<String> {
        if !xml.starts_with("<router ") {
            return Some("the example is not a whole file: it must start with <router>".into());
        }
        fs::write(self.folder.path().join("example.xml"), xml).unwrap();
        let check = self.martlet(&["check", "example.xml"]);
        // Errors and warnings both go to standard error.
        let is_clean = check.status.success() && check.stderr.is_empty();
        (!is_clean).then(|| String::from_utf8_lossy(&check.stderr).into_owned())
    }
}

#[test]
fn every_xml_example_is_a_valid_configuration_file() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = pages_under(&root.join("docs"));
    pages.push(root.join("README.md"));
    let examples: Vec<Example> = pages.iter().flat_map(|page| examples_in(page)).collect();
    assert!(examples.len() >= FEWEST_EXAMPLES, "found only {} examples", examples.len());

    let sandbox = Sandbox::new();
    let problems: Vec<String> = examples
        .iter()
        .filter_map(|Example { place, xml }| {
            Some(format!("{place}: {}", sandbox.problem_with(xml)?))
        })
        .collect();
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn a_fragment_an_unknown_setting_and_an_unused_setting_are_all_noticed() {
    let sandbox = Sandbox::new();
    for (xml, expected) in [
        (r#"<swiftlet name="sys$mqtt"/>"#, "not a whole file"),
        (r#"<router name="hq"><swiftlet name="sys$mqtt" max-inflite="1"/></router>"#, "error"),
        (r#"<router name="hq"><swiftlet name="sys$threadpool"/></router>"#, "warning"),
    ] {
        let problem = sandbox.problem_with(xml).unwrap_or_default();
        assert!(problem.contains(expected), "{xml}: {problem}");
    }
}
