//! A small chart, as the points of an SVG.

use jiff::Timestamp;
use onceward_core::wire::Sample;

use crate::text::Count;

const WIDTH: f64 = 180.0;
const HEIGHT: f64 = 48.0;

pub struct Chart {
    pub title: &'static str,
    pub unit: &'static str,
    pub tone: &'static str,
    pub link: &'static str,
    pub latest: String,
    pub peak: String,
    pub line: String,
    pub area: String,
}

fn figure(value: f64) -> String {
    if value > 0.0 && value < 10.0 {
        format!("{value:.1}").trim_end_matches(".0").into()
    } else {
        (value.round() as u64).grouped()
    }
}

pub fn all(samples: &[Sample]) -> [Chart; 5] {
    let chart = |title, unit, tone, link, value: fn(&Sample) -> f64| {
        let (peak, end) = (
            samples.iter().map(value).fold(0.0, f64::max),
            samples.last().map_or_else(Timestamp::now, |last| last.time),
        );
        let seconds = samples
            .first()
            .map_or(0.0, |first| end.duration_since(first.time).as_secs_f64())
            .clamp(10.0, 180.0);
        let x = |sample: &Sample| {
            (1.0 - end.duration_since(sample.time).as_secs_f64() / seconds).max(0.0) * WIDTH
        };
        let point = |sample| {
            format!("{:.1},{:.1} ", x(sample), HEIGHT - 1.0 - value(sample) / peak.max(1.0) * (HEIGHT - 6.0))
        };
        let line: String = samples.iter().map(point).collect();
        let area = format!("{:.1},{HEIGHT} {line}{WIDTH},{HEIGHT}", samples.first().map_or(WIDTH, x));
        Chart {
            title,
            unit,
            tone,
            link,
            latest: figure(samples.last().map_or(0.0, value)),
            peak: figure(peak),
            line,
            area,
        }
    };
    [
        chart("Arrivals", "/s", "accent", "/console/events?result=new", |it| it.stored),
        chart("Duplicates", "/s", "plain", "/console/events?result=duplicate", |it| it.duplicates),
        chart("Refusals", "/s", "bad", "/console/events?result=refused", |it| it.refusals),
        chart("Deliveries", "/s", "good", "/console/destinations", |it| it.deliveries),
        chart("Lag", " events", "warn", "/console/stuck", |it| it.lag as f64),
    ]
}
