//! ClickHouse's ordinary functions: those that it may evaluate for a pane, and those that Transom computes.

use std::sync::LazyLock;

use foldhash::HashSet;

use super::DataType;
use crate::plan::Function;

/// Each depends only on its arguments and on the caller's settings, and gives one value for one row.
const DETERMINISTIC: &str = "abs acos addDays addHours addMinutes addMonths addSeconds addWeeks addYears age and \
    array arrayDistinct arrayElement arraySlice arrayStringConcat ascii asin assumeNotNull atan atan2 base64Decode \
    base64Encode bitAnd bitCount bitNot bitOr bitShiftLeft bitShiftRight bitTest bitXor cbrt ceil ceiling char_length \
    cityHash64 coalesce concat concatWithSeparator cos countSubstrings CRC32 cutFragment cutIPv6 cutQueryString \
    cutQueryStringAndFragment cutToFirstSignificantSubdomain cutWWW date date_add date_diff date_sub date_trunc dateAdd \
    dateDiff dateName dateSub dateTrunc day dayOfMonth dayOfWeek decodeURLComponent divide domain domainWithoutWWW \
    empty endsWith equals exp exp10 exp2 extract extractAll extractURLParameter farmHash64 firstSignificantSubdomain \
    floor formatDateTime formatReadableQuantity formatReadableSize fromUnixTimestamp fromUnixTimestamp64Micro \
    fromUnixTimestamp64Milli fromUnixTimestamp64Nano greater greaterOrEquals greatest halfMD5 has hasAll hasAny \
    hasToken hasTokenCaseInsensitive hex hour if ifNotFinite ifNull ilike indexOf intDiv intDivOrZero intExp10 intExp2 \
    intHash32 intHash64 IPv4NumToString IPv4NumToStringClassC IPv4StringToNum IPv4ToIPv6 IPv6NumToString \
    IPv6StringToNum isFinite isInfinite isIPAddressInRange isIPv4String isIPv6String isNaN isNotNull isNull \
    isValidJSON JSONExtract JSONExtractBool JSONExtractFloat JSONExtractInt JSONExtractRaw JSONExtractString \
    JSONExtractUInt JSONHas JSONLength lcase least left leftPad length lengthUTF8 less lessOrEquals like ln log log10 \
    log1p log2 lower lowerUTF8 ltrim mapContains mapKeys mapValues match MD5 minus minute mod modulo moduloOrZero month \
    multiIf multiMatchAny multiply multiSearchAny murmurHash3_32 murmurHash3_64 negate not notEmpty notEquals notLike \
    nullIf or path pathFull pi plus position positionCaseInsensitive pow power protocol queryString replace replaceAll \
    replaceOne replaceRegexpAll replaceRegexpOne reverse right rightPad round roundBankers roundDown roundToExp2 rtrim \
    second sign simpleJSONExtractFloat simpleJSONExtractInt simpleJSONExtractString sin sipHash64 splitByChar \
    splitByString sqrt startsWith substr substring substringIndex substringUTF8 subtractDays subtractHours \
    subtractMinutes subtractMonths subtractSeconds subtractWeeks subtractYears tan timeSlot toBool toDayOfMonth \
    toDayOfWeek toDayOfYear toFixedString toHour toISOWeek toISOYear toLastDayOfMonth toLowCardinality toMinute toMonday \
    toMonth toNullable topLevelDomain toQuarter toSecond toString toTimeZone toUUID toWeek toYear toYearWeek transform \
    trim trimBoth trimLeft trimRight trunc truncate tuple tupleElement ucase unhex upper upperUTF8 widthBucket xor \
    xxh3 xxHash32 xxHash64 year";
/// The same holds for the conversions whose names are one of these and an ending.
const DETERMINISTIC_FAMILIES: &str =
    "toDate toDecimal toFloat toInt toIPv toRelative toStartOf toUInt toUnixTimestamp toYYYY";
const FAMILY_ENDINGS: &str = "Time Time64 Time32 8 16 32 64 128 4 6 Year Quarter Month Week Day Hour Minute Second \
    Millisecond Interval FiveMinute FiveMinutes TenMinutes FifteenMinutes ISOYear ervalSecond ervalMinute ervalHour \
    ervalDay ervalWeek ervalMonth ervalYear ervalMillisecond SecondNum MinuteNum HourNum DayNum WeekNum MonthNum \
    64Milli 64Micro 64Nano 64Second MM MMDD MMDDhhmmss";

pub fn is_deterministic(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| DETERMINISTIC.split(' ').collect());
    let stem = ["OrNull", "OrZero", "OrDefault"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
    let is_ending = |rest: &str| rest.is_empty() || FAMILY_ENDINGS.split(' ').any(|ending| ending == rest);
    let is_shouted = !name.contains(char::is_lowercase);
    NAMES.contains(name)
        || is_shouted && NAMES.iter().any(|known| known.eq_ignore_ascii_case(name))
        || DETERMINISTIC_FAMILIES.split(' ').any(|family| stem.strip_prefix(family).is_some_and(is_ending))
}

pub fn computed(name: &str, arguments: usize) -> Option<Function> {
    Some(match (&*name.to_ascii_lowercase(), arguments) {
        ("plus", 2) => Function::Add,
        ("minus", 2) => Function::Subtract,
        ("multiply", 2) => Function::Multiply,
        ("divide", 2) => Function::Divide,
        ("intdiv", 2) => Function::Quotient,
        ("modulo" | "mod", 2) => Function::Remainder,
        ("abs", 1) => Function::Abs,
        ("round", 1 | 2) => Function::Round,
        ("floor", 1) => Function::Floor,
        ("ceil" | "ceiling", 1) => Function::Ceil,
        ("sqrt", 1) => Function::Sqrt,
        ("least", 1..) => Function::Least,
        ("greatest", 1..) => Function::Greatest,
        ("isnull", 1) => Function::IsNull,
        ("coalesce", 1..) | ("ifnull", 2) => Function::Coalesce,
        ("nullif", 2) => Function::NullIf,
        ("if" | "multiif", 3..) if arguments % 2 == 1 => Function::Case,
        (_, 1) => Function::Cast(DataType::parse(name.strip_prefix("to")?)?.column_type().kind),
        _ => return None,
    })
}
