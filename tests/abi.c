/* Compiles only if cuptie.h has the signatures and the table layout of PAPI 7.1.0. */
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

int (*init)(void) = cuptie_init;
int (*create)(cuptiu_event_table_t *, void *, cuptie_control_t *) = cuptie_control_create;
int (*destroy)(cuptie_control_t *) = cuptie_control_destroy;
int (*start)(cuptie_control_t) = cuptie_control_start;
int (*stop)(cuptie_control_t) = cuptie_control_stop;
int (*read_values)(cuptie_control_t, long long *) = cuptie_control_read;
int (*reset)(cuptie_control_t) = cuptie_control_reset;
int (*enumerate)(cuptiu_event_table_t *) = cuptie_event_enum;
int (*describe)(const char *, char *) = cuptie_event_name_to_descr;
int (*shut_down)(void) = cuptie_shutdown;
