"""The functions that a read may call: those that compute from their arguments and touch nothing else.

Left out on purpose: what reads files, settings or the catalogue, sleeps, locks, runs SQL given as text, or builds
a huge value from a small one (repeat, space, zeroblob).
"""

_AGGREGATES = """
    any_value array_agg avg bit_and bit_or bit_xor bool_and bool_or corr count covar_pop covar_samp every group_concat
    grouping max median min mode percentile_cont percentile_disc regr_avgx regr_avgy regr_count regr_intercept regr_r2
    regr_slope regr_sxx regr_sxy regr_syy std stddev stddev_pop stddev_samp string_agg sum total var_pop var_samp
    variance
"""
_WINDOWS = "cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number"
_CHOICES = "coalesce greatest if ifnull iif isnull least nullif num_nonnulls num_nulls nvl row typeof"
_NUMBERS = """
    abs acos asin atan atan2 bit_count cbrt ceil ceiling conv cos cosh cot crc32 degrees div exp floor gcd lcm ln log
    log10 log2 mod pi pow power radians rand random round sign sin sinh sqrt tan tanh trunc truncate width_bucket
"""
_TEXT = """
    ascii bin bit_length btrim char char_length character_length chr concat concat_ws decode elt encode field
    find_in_set format from_base64 glob hex initcap insert instr lcase left length like locate lower lpad ltrim md5
    mid oct octet_length ord printf quote regexp_count regexp_instr regexp_like regexp_match regexp_matches
    regexp_replace regexp_split_to_array regexp_split_to_table regexp_substr replace reverse right rpad rtrim sha1
    sha2 sha256 similarity soundex split_part starts_with strcmp strpos substr substring substring_index to_base64
    to_hex to_number translate ucase unhex unicode upper phraseto_tsquery plainto_tsquery to_tsquery to_tsvector
    ts_rank ts_rank_cd websearch_to_tsquery
"""
_TIMES = """
    adddate addtime age clock_timestamp convert_tz curdate current_date current_time current_timestamp curtime date
    date_add date_bin date_format date_part date_sub date_trunc datediff daterange datetime day dayname dayofmonth
    dayofweek dayofyear from_days from_unixtime hour isfinite julianday justify_days justify_hours justify_interval
    last_day localtime localtimestamp make_date make_interval make_time make_timestamp make_timestamptz makedate
    maketime microsecond minute month monthname now period_add period_diff quarter sec_to_time second str_to_date
    strftime subdate subtime sysdate time time_format time_to_sec timediff timestamp timestampadd timestampdiff
    timezone to_char to_date to_days to_seconds to_timestamp tsrange tstzrange unix_timestamp unixepoch utc_date
    utc_time utc_timestamp week weekday weekofyear year yearweek
"""
_ARRAYS = """
    array array_append array_cat array_length array_lower array_position array_prepend array_remove array_to_string
    array_upper cardinality generate_series string_to_array unnest
"""
_JSON = """
    array_to_json json json_agg json_array json_array_elements json_array_elements_text json_array_length
    json_arrayagg json_build_array json_build_object json_contains json_contains_path json_each json_each_text
    json_extract json_extract_path json_extract_path_text json_group_array json_group_object json_keys json_length
    json_object json_object_agg json_object_keys json_objectagg json_quote json_search json_tree json_type json_typeof
    json_unquote json_valid json_value jsonb_agg jsonb_array_elements jsonb_array_elements_text jsonb_array_length
    jsonb_build_array jsonb_build_object jsonb_each jsonb_each_text jsonb_extract_path jsonb_extract_path_text
    jsonb_object_agg jsonb_object_keys jsonb_path_exists jsonb_path_query jsonb_pretty jsonb_typeof row_to_json
    to_json to_jsonb jsonb_path_match jsonb_path_query_array jsonb_path_query_first json_strip_nulls jsonb_strip_nulls
"""

FULL_TEXT = frozenset({"bm25", "highlight", "snippet"})  # SQLite's

ALLOWED = FULL_TEXT | set(" ".join((_AGGREGATES, _WINDOWS, _CHOICES, _NUMBERS, _TEXT, _TIMES, _ARRAYS, _JSON)).split())

# Their numeric arguments set the size of what they build.
SIZED = frozenset({"lpad", "rpad", "generate_series"})
MAX_SIZE = 1_000_000

# Written without brackets, so they parse as columns.
SESSION_WORDS = frozenset(
    {"current_catalog", "current_role", "current_schema", "current_user", "session_user", "system_user"}
)
