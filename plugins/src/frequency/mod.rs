//! Families that summarise keys with weights.

mod count_min;
mod count_sketch;
mod heap;
mod interval;
mod matrix;
mod space_saving;
mod univmon;

pub use space_saving::SpaceSaving;
pub use univmon::UnivMon;

/// `count-min-heap`.
pub type CountMinHeap = matrix::WithHeap<count_min::CountMin>;
/// `count-sketch-heap`.
pub type CountSketchHeap = matrix::WithHeap<count_sketch::CountSketch>;
