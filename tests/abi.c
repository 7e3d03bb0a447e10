/* The released interface: this compiles only if cuptie.h still has each of these types, values and
 * signatures. Add to it, and change nothing.
 * The table, the codes and the functions that PAPI 7.1.0 declared are as they are there. */
#include "cuptie.h"

#define REQUIRE(name, condition) typedef char name[(condition) ? 1 : -1]

REQUIRE(table_size, sizeof(cuptiu_event_table_t) == 32);
REQUIRE(table_stride, offsetof(cuptiu_event_table_t, sizeof_rec) == 0);
REQUIRE(table_count, offsetof(cuptiu_event_table_t, count) == 4);
REQUIRE(table_capacity, offsetof(cuptiu_event_table_t, capacity) == 8);
REQUIRE(table_records, offsetof(cuptiu_event_table_t, evts) == 16);
REQUIRE(table_index, offsetof(cuptiu_event_table_t, htable) == 24);
REQUIRE(record_size, sizeof(cuptiu_event_t) == 528);
REQUIRE(record_code, offsetof(cuptiu_event_t, evt_code) == 256);
REQUIRE(record_position, offsetof(cuptiu_event_t, evt_pos) == 260);
REQUIRE(record_value, offsetof(cuptiu_event_t, value) == 264);
REQUIRE(record_description, offsetof(cuptiu_event_t, desc) == 272);
REQUIRE(estimate_size, sizeof(cuptie_estimate_t) == 32);
REQUIRE(estimate_measured, offsetof(cuptie_estimate_t, measured) == 0);
REQUIRE(estimate_launches, offsetof(cuptie_estimate_t, launches) == 8);
REQUIRE(estimate_uncertainty, offsetof(cuptie_estimate_t, uncertainty) == 16);
REQUIRE(estimate_left_out, offsetof(cuptie_estimate_t, left_out) == 24);

REQUIRE(ok, CUPTIE_OK == 0);
REQUIRE(einval, CUPTIE_EINVAL == -1);
REQUIRE(enomem, CUPTIE_ENOMEM == -2);
REQUIRE(esys, CUPTIE_ESYS == -3);
REQUIRE(eclost, CUPTIE_ECLOST == -5);
REQUIRE(ebug, CUPTIE_EBUG == -6);
REQUIRE(enoevnt, CUPTIE_ENOEVNT == -7);
REQUIRE(ecnflct, CUPTIE_ECNFLCT == -8);
REQUIRE(enotrun, CUPTIE_ENOTRUN == -9);
REQUIRE(eisrun, CUPTIE_EISRUN == -10);
REQUIRE(eperm, CUPTIE_EPERM == -15);
REQUIRE(enoinit, CUPTIE_ENOINIT == -16);
REQUIRE(enosupp, CUPTIE_ENOSUPP == -18);
REQUIRE(ecount, CUPTIE_ECOUNT == -23);
REQUIRE(emulpass, CUPTIE_EMULPASS == -27);
REQUIRE(text_description, CUPTIE_TEXT_DESCRIPTION == 0);
REQUIRE(text_unit, CUPTIE_TEXT_UNIT == 1);
REQUIRE(text_checked_description, CUPTIE_TEXT_CHECKED_DESCRIPTION == 2);
REQUIRE(output_key_value, CUPTIE_OUTPUT_KEY_VALUE == 0);
REQUIRE(output_csv, CUPTIE_OUTPUT_CSV == 1);
REQUIRE(text_size, CUPTIE_TEXT_SIZE == 256);
REQUIRE(max_regions, CUPTIE_MAX_REGIONS >= 4096);
REQUIRE(max_name_length, CUPTIE_MAX_NAME_LENGTH >= 255);
REQUIRE(max_events, CUPTIE_MAX_EVENTS >= 256);

#define PIN(result, function, parameters) result(*pinned_##function) parameters = function

void *handle_is_a_pointer = (cuptie_control_t)0;
PIN(int, cuptie_init, (void));
PIN(int, cuptie_shutdown, (void));
PIN(const char *, cuptie_disabled_reason, (void));
PIN(const char *, cuptie_last_error, (void));
PIN(int, cuptie_control_create, (cuptiu_event_table_t *, void *, cuptie_control_t *));
PIN(int, cuptie_control_create_from_names, (const char *const *, unsigned int, void *, cuptie_control_t *));
PIN(int, cuptie_control_create_multiplexed, (const char *const *, unsigned int, cuptie_control_t *));
PIN(int, cuptie_control_destroy, (cuptie_control_t *));
PIN(int, cuptie_control_start, (cuptie_control_t));
PIN(int, cuptie_control_stop, (cuptie_control_t));
PIN(int, cuptie_control_read, (cuptie_control_t, long long *));
PIN(int, cuptie_control_read_double, (cuptie_control_t, double *));
PIN(int, cuptie_control_estimates, (cuptie_control_t, cuptie_estimate_t *));
PIN(int, cuptie_control_is_behind, (cuptie_control_t, int *));
PIN(int, cuptie_control_reset, (cuptie_control_t));
PIN(int, cuptie_control_reset_to_last_read, (cuptie_control_t));
PIN(int, cuptie_device_count, (unsigned int *));
PIN(int, cuptie_device_chip, (unsigned int, char *, size_t));
PIN(int, cuptie_event_count, (unsigned int *));
PIN(int, cuptie_event_name, (unsigned int, char *, size_t));
PIN(int, cuptie_event_enum, (cuptiu_event_table_t *));
PIN(int, cuptie_event_name_to_descr, (const char *, char *));
PIN(int, cuptie_event_text, (const char *, int, char *, size_t));
PIN(int, cuptie_event_qualifier, (const char *, unsigned int, char *, char *, size_t));
PIN(int, cuptie_profiler_initialize, (const char *, const char *, int));
PIN(int, cuptie_profiler_start, (void));
PIN(int, cuptie_profiler_stop, (void));
PIN(int, cuptie_region_begin, (const char *));
PIN(int, cuptie_region_end, (const char *));
PIN(int, cuptie_region_write, (const char *));
