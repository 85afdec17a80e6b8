//! Decides whether a row-level security policy shows the same rows for as long as a scope and its table stay the same.
//!
//! It reads the store's own tree of the policy, which names each function by its id.

/// Nodes that compute from their arguments alone. A subquery, for one, reads tables that no one is watching.
const PLAIN_NODES: &str = "VAR CONST OPEXPR FUNCEXPR BOOLEXPR SCALARARRAYOPEXPR RELABELTYPE NULLTEST BOOLEANTEST \
    DISTINCTEXPR NULLIFEXPR COALESCEEXPR MINMAXEXPR ARRAYEXPR ARRAYCOERCEEXPR CASEEXPR CASEWHEN CASETESTEXPR \
    COLLATEEXPR COERCEVIAIO SQLVALUEFUNCTION";
/// `CURRENT_ROLE`, `CURRENT_USER`, `USER` and `SESSION_USER`. The others of their node read the clock.
const ROLE_WORDS: [u32; 4] = [9, 10, 11, 12];
/// `current_user()` and `session_user()`.
const ROLE_FUNCTIONS: [u32; 2] = [745, 746];
/// `current_setting`, with one argument and with two.
const SETTING_FUNCTIONS: [u32; 2] = [2077, 3294];
/// What text may be converted to: bool, name, the integers, text, varchar, numeric, uuid, jsonb and some arrays.
const READ_TYPES: [u32; 14] = [16, 19, 20, 21, 23, 25, 1043, 1700, 2950, 3802, 1007, 1009, 1016, 2951];

/// The names of the settings that the policy reads. Nothing if it depends on more than those, its row and the roles.
/// `immutable` are the store's own immutable functions in it, and `text` is its SQL.
pub fn settings_read(tree: &str, text: &str, immutable: &[u32]) -> Option<Vec<String>> {
    let (mut words, mut node, mut reads) = (tree.split([' ', '(', ')', '}']), "", 0);
    // The fields of a conversion follow its argument, so only their pattern tells them from those of a relabelling.
    let is_conversion = |rest: &mut dyn Iterator<Item = &str>| rest.nth(2) == Some(":coerceformat");
    while let Some(word) = words.next() {
        let mut number = || words.next()?.parse::<u32>().ok();
        let is_plain = match word {
            ":funcid" | ":opfuncid" => {
                let function = number()?;
                reads += usize::from(SETTING_FUNCTIONS.contains(&function));
                immutable.iter().chain(&SETTING_FUNCTIONS).chain(&ROLE_FUNCTIONS).any(|&known| known == function)
            }
            ":op" if node == "SQLVALUEFUNCTION" => ROLE_WORDS.contains(&number()?),
            ":resulttype" => READ_TYPES.contains(&number()?) || !is_conversion(&mut words.clone()),
            _ if word.starts_with('{') => {
                node = &word[1..];
                PLAIN_NODES.split(' ').any(|known| known == node)
            }
            _ => true,
        };
        is_plain.then_some(())?;
    }
    let name = |call: &str| {
        let (name, rest) = call.strip_prefix('\'')?.split_once("'::text")?;
        let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte));
        (is_name && rest.starts_with([',', ')'])).then(|| name.to_owned())
    };
    let names: Vec<_> = text.split("current_setting(").skip(1).map(name).collect::<Option<_>>()?;
    (names.len() == reads).then_some(names)
}
