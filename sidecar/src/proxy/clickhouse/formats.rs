//! The output formats that Transom writes itself.

use std::io::Write;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::binary::{self, NativeStyle};
use super::text::{self, Style};
use crate::model::Table;
use crate::sql::clickhouse::DataType;

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Native,
    RowBinary,
    TabSeparated,
    Csv,
    Json,
    JsonCompact,
    JsonEachRow,
    JsonCompactEachRow,
}

/// Each name, and whether it has the forms with names and with types.
const LAYOUTS: [(&str, Layout, bool); 11] = [
    ("Native", Layout::Native, false),
    ("RowBinary", Layout::RowBinary, true),
    ("TabSeparated", Layout::TabSeparated, true),
    ("TSV", Layout::TabSeparated, true),
    ("CSV", Layout::Csv, true),
    ("JSON", Layout::Json, false),
    ("JSONCompact", Layout::JsonCompact, false),
    ("JSONEachRow", Layout::JsonEachRow, false),
    ("JSONLines", Layout::JsonEachRow, false),
    ("NDJSON", Layout::JsonEachRow, false),
    ("JSONCompactEachRow", Layout::JsonCompactEachRow, true),
];

#[derive(Clone)]
pub struct Format {
    pub name: String,
    layout: Layout,
    /// None, the names, or the names and the types.
    header_rows: usize,
}

/// A column of a result, as the store describes it.
pub struct Heading {
    pub name: String,
    pub type_name: String,
    pub of: DataType,
}

/// All that is written of a result.
pub struct Page<'a> {
    pub headings: &'a [Heading],
    pub table: &'a Table,
    pub before_limit: Option<usize>,
    pub elapsed: Duration,
    pub zone: Option<&'a TimeZone>,
    pub quotes_integers: bool,
    pub native: &'a NativeStyle,
}

impl Format {
    pub fn named(name: &str) -> Option<Self> {
        LAYOUTS.iter().find_map(|&(stem, layout, has_forms)| {
            let header_rows =
                ["", "WithNames", "WithNamesAndTypes"].iter().position(|form| name.strip_prefix(stem) == Some(form))?;
            (has_forms || header_rows == 0).then(|| Self { name: name.into(), layout, header_rows })
        })
    }

    pub fn is_native(&self) -> bool {
        self.layout == Layout::Native
    }

    pub fn content_type(&self) -> &'static str {
        match self.layout {
            Layout::Native | Layout::RowBinary => "application/octet-stream",
            Layout::TabSeparated => "text/tab-separated-values; charset=UTF-8",
            Layout::Csv if self.header_rows == 0 => "text/csv; charset=UTF-8; header=absent",
            Layout::Csv => "text/csv; charset=UTF-8; header=present",
            Layout::Json | Layout::JsonCompact => "application/json; charset=UTF-8",
            Layout::JsonEachRow => "application/x-ndjson; charset=UTF-8",
            Layout::JsonCompactEachRow => "text/plain; charset=UTF-8",
        }
    }

    /// Nothing if a value cannot be written just as the store would.
    pub fn write(&self, page: &Page) -> Option<Vec<u8>> {
        let (mut out, json) = (Vec::new(), Style::Json { quotes_integers: page.quotes_integers });
        let header = [|it: &Heading| it.name.clone(), |it: &Heading| it.type_name.clone()];
        let header: Vec<Vec<_>> =
            header[..self.header_rows].iter().map(|of| page.headings.iter().map(of).collect()).collect();
        let rows = |style, marks, between, out: &mut _| Rows { page, style, marks, between }.write(&header, out);
        match self.layout {
            Layout::Native => binary::native(page.headings, page.table, page.native, &mut out)?,
            Layout::RowBinary => {
                header.first().inspect(|names| binary::length(names.len(), &mut out));
                header.iter().flatten().for_each(|text| binary::string(text.as_bytes(), &mut out));
                for row in 0..page.table.rows {
                    let mut cells = page.headings.iter().zip(&page.table.columns);
                    cells.try_for_each(|(heading, column)| {
                        binary::row_value(&column.values[row], &heading.of, &mut out)
                    })?;
                }
            }
            Layout::TabSeparated => rows(Style::Tabs, ["", "", "\t", "\n"], "", &mut out)?,
            Layout::Csv => rows(Style::Csv, ["", "", ",", "\n"], "", &mut out)?,
            Layout::JsonEachRow => rows(json, ["{", ":", ",", "}\n"], "", &mut out)?,
            Layout::JsonCompactEachRow => rows(json, ["[", "", ", ", "]\n"], "", &mut out)?,
            Layout::Json | Layout::JsonCompact => {
                out.extend(b"{\n\t\"meta\":\n\t[\n");
                for (place, heading) in page.headings.iter().enumerate() {
                    write!(out, "{}\t\t{{\n\t\t\t\"name\": ", if place > 0 { ",\n" } else { "" }).ok()?;
                    text::string(heading.name.as_bytes(), json, &mut out)?;
                    out.extend(b",\n\t\t\t\"type\": ");
                    text::string(heading.type_name.as_bytes(), json, &mut out)?;
                    out.extend(b"\n\t\t}");
                }
                out.extend(b"\n\t],\n\n\t\"data\":\n\t[\n");
                let objects = ["\t\t{\n\t\t\t", ": ", ",\n\t\t\t", "\n\t\t}"];
                rows(
                    json,
                    if self.layout == Layout::Json { objects } else { ["\t\t[", "", ", ", "]"] },
                    ",\n",
                    &mut out,
                )?;
                write!(out, "\n\t],\n\n\t\"rows\": {},\n\n", page.table.rows).ok()?;
                page.before_limit
                    .iter()
                    .try_for_each(|rows| write!(out, "\t\"rows_before_limit_at_least\": {rows},\n\n"))
                    .ok()?;
                write!(out, "\t\"statistics\":\n\t{{\n\t\t\"elapsed\": {},\n", page.elapsed.as_secs_f64()).ok()?;
                out.extend(b"\t\t\"rows_read\": 0,\n\t\t\"bytes_read\": 0\n\t}\n}\n");
            }
        }
        Some(out)
    }
}

struct Rows<'a> {
    page: &'a Page<'a>,
    style: Style,
    /// Before a row, after a field's name if fields are named, between fields, and after a row.
    marks: [&'a str; 4],
    between: &'a str,
}

impl Rows<'_> {
    fn write(&self, header: &[Vec<String>], out: &mut Vec<u8>) -> Option<()> {
        let (Page { headings, table, zone, .. }, [opening, colon, comma, closing]) = (self.page, self.marks);
        let zones: Vec<_> = headings.iter().map(|heading| text::zone_of(&heading.of, *zone)).collect();
        for line in 0..header.len() + table.rows {
            out.extend(if line > 0 { self.between } else { "" }.bytes());
            for (place, heading) in headings.iter().enumerate() {
                out.extend(if place == 0 { opening } else { comma }.bytes());
                if !colon.is_empty() {
                    text::string(heading.name.as_bytes(), self.style, out)?;
                    out.extend(colon.bytes());
                }
                match line.checked_sub(header.len()) {
                    Some(row) => text::value(
                        &table.columns[place].values[row],
                        &heading.of,
                        zones[place].as_ref(),
                        self.style,
                        out,
                    ),
                    None => text::string(header[line][place].as_bytes(), self.style, out),
                }?;
            }
            out.extend(closing.bytes());
        }
        Some(())
    }
}
