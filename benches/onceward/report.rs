//! Medians, and the tables that show them.

use std::{fs::File, io::Write, thread, time::Instant};

use crate::server::scratch_folder;

/// What each round gave.
#[derive(Default)]
pub struct Series(Vec<f64>);

impl Series {
    pub fn of(value: f64) -> Self {
        Self(vec![value])
    }

    pub fn push(&mut self, value: f64) {
        self.0.push(value);
    }

    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN)
    }

    /// Round by round, so that a slow spell of the machine falls on both.
    pub fn over(&self, baseline: &Self) -> f64 {
        Self(self.0.iter().zip(&baseline.0).map(|(ours, theirs)| ours / theirs).collect()).median()
    }

    pub fn rate(&self) -> String {
        let hundreds = (self.median() / 100.0).round() as u64;
        match hundreds {
            ..10 => format!("{:.0}", self.median()),
            10..10_000 => format!("{},{}00", hundreds / 10, hundreds % 10),
            _ => format!("{},{:03},000", hundreds / 10_000, hundreds / 10 % 1000),
        }
    }
}

/// Prints Markdown, with its heading before its first row.
pub struct Table {
    heading: &'static [&'static str],
    is_begun: bool,
}

impl Table {
    pub fn new(heading: &'static [&'static str]) -> Self {
        Self { heading, is_begun: false }
    }

    pub fn row(&mut self, cells: &[String]) {
        if !std::mem::replace(&mut self.is_begun, true) {
            println!("\n| {} |\n{}|", self.heading.join(" | "), "|---".repeat(self.heading.len()));
        }
        println!("| {} |{}", cells.join(" | "), " |".repeat(self.heading.len() - cells.len()));
    }
}

/// Shows a figure, and says whether it reaches its target.
pub fn against(shown: String, value: f64, target: Option<f64>) -> String {
    match target {
        Some(target) if value >= target => format!("{shown} (met)"),
        Some(_) => format!("{shown} (MISSED)"),
        None => shown,
    }
}

/// A cheap flush flatters whatever commits once a request, so it stands beside every figure.
pub fn machine() {
    let (folder, mut flushes) = (scratch_folder(), Series::default());
    let mut file = File::create(folder.path().join("flush")).unwrap();
    for _ in 0..200 {
        let started = Instant::now();
        file.write_all(&[1; 4096]).and_then(|()| file.sync_data()).unwrap();
        flushes.push(started.elapsed().as_secs_f64() * 1000.0);
    }
    let cores = thread::available_parallelism().unwrap();
    println!(
        "{cores} cores, shared with the load. A flush takes {:.2} ms. Rates are events a second.",
        flushes.median()
    );
}
