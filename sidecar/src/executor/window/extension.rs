//! A window function that an operator plugin adds. All the windows of a series cross to it in one call.

use transom_plugin_api::host::{Operator, Window};

use super::Kernel;
use super::timeline::{Layout, Timeline};
use crate::executor::summary::reason_of;
use crate::executor::vector::{ABSENT, is_present};
use crate::model::Result;

pub struct Extension<'a> {
    operator: &'a Operator,
    windows: Vec<Window>,
}

impl<'a> Extension<'a> {
    pub fn new(operator: &'a Operator) -> Self {
        Self { operator, windows: Vec::new() }
    }
}

impl Kernel for Extension<'_> {
    fn prepare(&mut self, layout: &Layout) {
        self.windows.clear();
        let windows = layout.windows.iter().map(|places| Window { start: places.start as u32, end: places.end as u32 });
        self.windows.extend(windows);
    }

    fn evaluate(&mut self, timeline: &Timeline, out: &mut [f64]) -> Result<()> {
        let results = self.operator.evaluate(&timeline.values, &self.windows).map_err(reason_of)?;
        for (out, result) in out.iter_mut().zip(results) {
            *out = result.map_or(ABSENT, |value| if is_present(value) { value } else { f64::NAN });
        }
        Ok(())
    }
}
