//! Checks that a plan can run: its types fit, and its plugins exist and declare what it asks of them.

use transom_plugin_api::Statistic;

use crate::plan::{Aggregation, Fold, MathFunction, Op, Plan, Relation, Summarize, Type, WindowFunction};
use crate::plugins::Registry;

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("`{0}` cannot take these inputs")]
    Types(String),
    #[error("no plugin is named {0}")]
    Missing(String),
    #[error("{0} is set aside: {1}")]
    SetAside(String, String),
    #[error("{0} does not declare {1}")]
    Undeclared(String, String),
}

/// The type of the plan's result, which is a scalar, a vector or a table.
pub fn bind(plan: &Plan, plugins: &Registry) -> Result<Type, BindError> {
    let mut types: Vec<Type> = Vec::new();
    for (id, node) in plan.nodes() {
        let inputs: Vec<_> = node.inputs.iter().map(|input| types[input.index()]).collect();
        let needs_panes = matches!(node.op, Op::SemiJoin { .. } | Op::Summary(..)) && inputs[0] == Type::Samples;
        let output = output_type(&node.op, &inputs).filter(|_| !needs_panes || plan.selector_under(id).is_some());
        types.push(output.ok_or_else(|| BindError::Types(node.op.to_string()))?);
        check_plugin(&node.op, plugins)?;
    }
    match types[plan.root().index()] {
        Type::Samples => Err(BindError::Types("the result".into())),
        result => Ok(result),
    }
}

fn output_type(op: &Op, inputs: &[Type]) -> Option<Type> {
    use Type::{Samples, Scalar, Vector};
    let with_parameter = |first: Type, takes_one: bool| if takes_one { vec![first, Scalar] } else { vec![first] };
    let (expected, output) = match op {
        Op::Number(_) | Op::Time => (vec![], Scalar),
        Op::Table(relation) => {
            let count = match relation {
                Relation::Read { .. } => 0,
                Relation::Join { .. } | Relation::JoinSize(_) => 2,
                Relation::Project(_) | Relation::Filter(_) | Relation::Union => inputs.len().max(1),
                Relation::Aggregate { .. } | Relation::Sort(_) | Relation::Limit { .. } => 1,
            };
            (vec![Type::Table; count], Type::Table)
        }
        Op::Scan(_) => (vec![], Samples),
        Op::Subquery { .. } => (vec![Vector], Samples),
        Op::SemiJoin { .. } => (vec![Samples, Vector], Samples),
        Op::Window { function, .. } => (with_parameter(Samples, function.takes_parameter()), Vector),
        Op::Math(MathFunction::Clamp) => (vec![Vector, Scalar, Scalar], Vector),
        Op::Math(function) => (with_parameter(Vector, *function == MathFunction::Round), Vector),
        Op::Aggregate { function, .. } => (with_parameter(Vector, *function == Aggregation::Quantile), Vector),
        Op::Negate | Op::Binary { .. } => {
            return match (op, inputs) {
                (Op::Negate, [Scalar]) | (Op::Binary { .. }, [Scalar, Scalar]) => Some(Scalar),
                (Op::Negate, [Vector]) | (Op::Binary { .. }, [Vector, Scalar] | [Scalar, Vector]) => Some(Vector),
                _ => None,
            };
        }
        Op::Join { .. } | Op::Set { .. } | Op::Summary(_, Summarize::JoinSize) => (vec![Vector, Vector], Vector),
        Op::Date(_) | Op::CountValues { .. } | Op::Sort(_) | Op::Relabel(_) | Op::Absent(_) => (vec![Vector], Vector),
        Op::Rank { .. } | Op::HistogramQuantile { .. } | Op::Clear { .. } => (vec![Vector, Scalar], Vector),
        Op::Remark { .. } => (vec![Vector], Vector),
        Op::ToScalar => (vec![Vector], Scalar),
        Op::ToVector => (vec![Scalar], Vector),
        Op::Summary(_, Summarize::Windows { statistic, .. }) => {
            (with_parameter(Samples, *statistic == Statistic::Quantile), Vector)
        }
        Op::Summary(_, Summarize::Heaviest(_) | Summarize::Candidates(_)) => (vec![Samples, Scalar], Vector),
        Op::Summary(_, Summarize::Rank { .. } | Summarize::Quantile { .. }) => (vec![Vector, Scalar], Vector),
    };
    (inputs == expected).then_some(output)
}

fn check_plugin(op: &Op, plugins: &Registry) -> Result<(), BindError> {
    let sound = |name: &String, fault: Option<&str>| match fault {
        Some(fault) => Err(BindError::SetAside(name.clone(), fault.into())),
        None => Ok(()),
    };
    let operator =
        |name: &String| sound(name, plugins.operator(name).ok_or_else(|| BindError::Missing(name.clone()))?.fault());
    let (sketch, statistic, capability) = match op {
        Op::Window { function: WindowFunction::Extension(name), .. } => return operator(name),
        Op::Table(Relation::Aggregate { folds, .. }) => {
            return folds
                .iter()
                .try_for_each(|it| if let Fold::Extension(name) = &it.fold { operator(name) } else { Ok(()) });
        }
        Op::Summary(sketch, summarize) => (sketch, summarize.statistic(), summarize.capability()),
        Op::Table(Relation::Read { method, .. }) if let Some((sketch, statistic)) = method.sketch() => {
            (sketch, statistic, None)
        }
        _ => return Ok(()),
    };
    let name = &sketch.family;
    let family = plugins.family(name).ok_or_else(|| BindError::Missing(name.clone()))?;
    let declared = family.declaration();
    if !declared.answers(statistic) {
        return Err(BindError::Undeclared(name.clone(), format!("{statistic:?}")));
    }
    if let Some((capability, weights)) = capability
        && !weights.map_or(declared.has(capability), |weights| declared.supports(capability, weights))
    {
        return Err(BindError::Undeclared(name.clone(), format!("{capability:?}")));
    }
    sound(name, family.fault())
}
