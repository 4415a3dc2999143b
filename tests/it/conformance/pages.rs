//! Finds the sections and examples in the specification's Markdown.

use std::fs;
use std::path::Path;

pub struct Page {
    /// The packets that its headings name.
    pub packets: Vec<String>,
    pub examples: Vec<Example>,
}

pub struct Example {
    /// `FILE:LINE`
    pub place: String,
    /// The word that says which server it runs against.
    pub server: String,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub place: String,
    pub marker: String,
    pub text: String,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("protocol-spec");
        let files = fs::read_dir(directory).unwrap();
        files
            .map(|file| Self::read(&file.unwrap().path()))
            .collect()
    }

    fn read(path: &Path) -> Self {
        let (name, text) = (path.file_name().unwrap(), fs::read_to_string(path).unwrap());
        let mut lines = (1..).zip(text.lines());
        let place = |number| format!("{}:{number}", name.display());
        let (mut packets, mut examples) = (Vec::new(), Vec::new());
        while let Some((number, line)) = lines.next() {
            if line.starts_with("##") {
                packets.extend(line.split('`').skip(1).step_by(2).map(String::from));
            } else if let Some(server) = line.strip_prefix("```exchange") {
                let block = lines.by_ref().take_while(|(_, line)| *line != "```");
                let block = block.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
                let parse = |(number, line): (_, &str)| {
                    let (marker, text) = line.split_once(' ').unwrap_or((line, ""));
                    Line {
                        place: place(number),
                        marker: marker.into(),
                        text: text.into(),
                    }
                };
                examples.push(Example {
                    place: place(number),
                    server: server.trim().into(),
                    lines: block.map(parse).collect(),
                });
            }
        }
        Self { packets, examples }
    }
}
