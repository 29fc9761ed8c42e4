//! Printing a result as text or JSON.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use clap::ValueEnum;
use schemars::JsonSchema;
use serde::Serialize;

/// The version of every command's JSON.
const SCHEMA: u32 = 1;
const TEXT_WIDTH: usize = 100;
const LABEL_WIDTH: usize = 14;

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    /// For code scanning; of `audit` alone
    Sarif,
    /// For a pull request; of `audit` alone
    Markdown,
}

/// A command's result.
pub trait Report: Serialize + JsonSchema {
    fn write_text(&self, page: &mut Page);
}

/// Text in labelled, wrapped lines.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, label: &str, text: impl AsRef<str>) {
        let (first, later) = (format!("{label:<0$} ", LABEL_WIDTH - 1), " ".repeat(LABEL_WIDTH));
        let layout =
            textwrap::Options::new(TEXT_WIDTH).initial_indent(&first).subsequent_indent(&later).break_words(false);
        self.0 +=
            &textwrap::fill(&printable(text.as_ref()), layout.word_splitter(textwrap::WordSplitter::NoHyphenation));
        self.0.push('\n');
    }

    /// Columns of figures, aligned to the right.
    pub fn table(&mut self, titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING).set_header(titles);
        table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell))));
        table.column_iter_mut().for_each(|column| column.set_cell_alignment(comfy_table::CellAlignment::Right));
        self.0 += &format!("\n{}\n", table.trim_fmt());
    }

    pub fn gap(&mut self) {
        self.0.push('\n');
    }

    pub fn heading(&mut self, text: &str) {
        self.0 += &format!("\n{text}\n");
    }
}

/// Names from a file must not be able to move a terminal's cursor.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

#[derive(Serialize, JsonSchema)]
pub struct Versioned<'a, T> {
    #[schemars(extend("const" = SCHEMA))]
    schema: u32,
    #[serde(flatten)]
    report: &'a T,
}

pub fn print(report: &impl Report, format: Format) -> Result<()> {
    if let Format::Json = format {
        return write(&(serde_json::to_string_pretty(&Versioned { schema: SCHEMA, report })? + "\n"));
    }
    let mut page = Page::default();
    report.write_text(&mut page);
    write(&page.0)
}

/// A reader that has gone is no error.
pub fn write(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
