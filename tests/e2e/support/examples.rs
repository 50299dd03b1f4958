//! The example projects in `config/`.

use std::path::Path;

use super::Project;

impl Project {
    /// With a copy of `config/<name>` in its folder `example`, set to pick its own port.
    pub async fn with_example(name: &str) -> Self {
        let project = Self::embedded().await;
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("config").join(name);
        std::fs::create_dir(project.path("example")).unwrap();
        for file in std::fs::read_dir(example).unwrap().map(Result::unwrap) {
            if file.path().is_file() {
                std::fs::copy(file.path(), project.path("example").join(file.file_name())).unwrap();
            }
        }
        let settings = project.read("example/currier.yaml");
        let for_tests = "api: {listen: '127.0.0.1:0'}\nlog: {format: json}\n";
        project.write("example/currier.yaml", &(settings + for_tests));
        project
    }
}
