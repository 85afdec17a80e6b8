//! The conformance kit must fail what is wrong. Each case is `ddsketch` with one flaw.

use transom_plugin_api::codec::{Reader, Writer};
use transom_plugin_api::conformance::{check_family, check_operator};
use transom_plugin_api::{
    Answer, Ask, Declaration, Estimate, Family, Grant, Items, Operator, OperatorDeclaration, Refusal, Sizing,
};
use transom_plugins::DdSketch;

const OVERCLAIMS: u8 = 0;
const LOSES_A_PART: u8 = 1;
const DECODES_NOTHING: u8 = 2;
const HIDES_MEMORY: u8 = 3;
const DROPS_NAN: u8 = 4;
const ANSWERS_FOR_NOTHING: u8 = 5;
const KEEPS_WHAT_LEFT: u8 = 6;

struct Flawed<const FLAW: u8>(DdSketch);

impl<const FLAW: u8> Family for Flawed<FLAW> {
    type State = <DdSketch as Family>::State;

    fn declare() -> Declaration {
        DdSketch::declare()
    }

    fn size(grant: &Grant) -> Result<Sizing, Refusal> {
        let mut sizing = DdSketch::size(grant)?;
        sizing.bound.epsilon /= if FLAW == OVERCLAIMS { 2.0 } else { 1.0 };
        Ok(sizing)
    }

    fn new(params: &[f64]) -> Result<Self, Refusal> {
        DdSketch::new(params).map(Self)
    }

    fn build(&mut self, items: Items) -> Result<Self::State, Refusal> {
        let values: Vec<_> =
            items.values.iter().copied().filter(|value| FLAW != DROPS_NAN || !value.is_nan()).collect();
        self.0.build(Items { keys: &[], values: &values })
    }

    fn merge(&mut self, parts: &[&Self::State]) -> Result<Self::State, Refusal> {
        self.0.merge(if FLAW == LOSES_A_PART { &parts[..parts.len().min(2)] } else { parts })
    }

    fn answer(&mut self, state: &Self::State, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        match ask {
            Ask::Quantiles(quantiles) if FLAW == ANSWERS_FOR_NOTHING && DdSketch::heap_bytes(state) == 0 => {
                quantiles.answer(1, |_| Estimate::exact(0.0), out);
                Ok(())
            }
            _ => self.0.answer(state, ask, out),
        }
    }

    fn heap_bytes(state: &Self::State) -> usize {
        if FLAW == HIDES_MEMORY { 0 } else { DdSketch::heap_bytes(state) }
    }

    fn encode(&mut self, state: &Self::State, out: &mut Writer) -> Result<(), Refusal> {
        self.0.encode(state, out)
    }

    fn decode(&mut self, input: &mut Reader) -> Result<Self::State, Refusal> {
        if FLAW == DECODES_NOTHING { self.0.merge(&[]) } else { self.0.decode(input) }
    }

    fn subtract(&mut self, whole: &Self::State, part: &Self::State) -> Result<Self::State, Refusal> {
        if FLAW == KEEPS_WHAT_LEFT { self.0.merge(&[whole]) } else { self.0.subtract(whole, part) }
    }
}

#[track_caller]
fn fails<const FLAW: u8>(check: &str) {
    let report = check_family::<Flawed<FLAW>>();
    assert!(report.failed().any(|name| name.starts_with(check)), "{check} passed:\n{report}");
}

#[test]
fn each_flaw_fails_its_check() {
    check_family::<Flawed<{ u8::MAX }>>().assert_passed();
    fails::<OVERCLAIMS>("declared bound");
    fails::<LOSES_A_PART>("merge laws");
    fails::<DECODES_NOTHING>("encoding round trip");
    fails::<HIDES_MEMORY>("reported size");
    fails::<DROPS_NAN>("odd input");
    fails::<ANSWERS_FOR_NOTHING>("empty input");
    fails::<KEEPS_WHAT_LEFT>("subtract");
}

#[derive(Default)]
struct RunningTotal(f64);

impl Operator for RunningTotal {
    fn declare() -> OperatorDeclaration {
        OperatorDeclaration::new("running_total", "", 1.0)
    }

    fn evaluate(&mut self, values: &[f64]) -> Result<Option<f64>, Refusal> {
        self.0 += values.iter().sum::<f64>();
        Ok(Some(self.0))
    }
}

#[test]
fn an_operator_that_remembers_fails() {
    assert!(check_operator::<RunningTotal>().failed().eq(["independent windows"]));
}
