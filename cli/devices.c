#include <stdio.h>

#include "commands.h"
#include "text.h"

static void add_device(void *devices, const ingot_device_info *device)
{
    cJSON *object = json_append_object(devices);
    json_add_text(object, "id", device->id);
    json_add_text(object, "name", device->name);
    json_add_text(object, "driver", device->driver);
    cJSON_AddBoolToObject(object, "is_gpu", device->is_gpu);
    cJSON_AddBoolToObject(object, "has_matrix_units", device->has_matrix_units);
    json_add_count(object, "cores", device->cores);
    json_add_count(object, "subgroup_size", device->subgroup_size);
    json_add_count(object, "max_invocations", device->max_invocations);
    json_add_count(object, "max_bindings", device->max_bindings);
    json_add_count(object, "max_shared_bytes", device->max_shared_bytes);
    json_add_count(object, "max_binding_bytes", device->max_binding_bytes);
    json_add_count(object, "memory_bytes", device->memory_bytes);
    json_add_text(object, "features", device->features);
    json_add_text(object, "disabled", device->disabled);
    json_add_text(object, "quirks", device->quirks);
}

static void print_device(void *context, const ingot_device_info *device)
{
    (void)context;
    const bool has_workgroups = device->max_invocations > 0;
    print_line("%-10s %s%s", device->id, device->name,
               has_workgroups && !device->is_gpu ? ", a software driver" : "");
    print_line("  driver     %s", device->driver);
    print_line("  cores      %u%s", device->cores,
               device->has_matrix_units ? ", with tensor cores" : "");
    if (device->memory_bytes)
        print_line("  memory     %s", bytes_phrase(device->memory_bytes).text);
    if (!has_workgroups)
        return;
    char subgroups[32] = "";
    if (device->subgroup_size)
        snprintf(subgroups, sizeof subgroups, " in subgroups of %u", device->subgroup_size);
    print_line("  workgroup  %u invocations%s; %s shared", device->max_invocations, subgroups,
               bytes_phrase(device->max_shared_bytes).text);
    print_line("  bindings   %u, of up to %s each", device->max_bindings,
               bytes_phrase(device->max_binding_bytes).text);
    print_line("  features   %s", device->features);
    if (*device->quirks)
        print_line("  quirks     %s%s%s", device->quirks, *device->disabled ? "; so no " : "",
                   device->disabled);
}

ingot_status command_devices(const options *given, ingot_error *error)
{
    if (!given->json)
        return ingot_device_list(print_device, NULL, error);
    cJSON *report = cJSON_CreateObject();
    const ingot_status status =
        ingot_device_list(add_device, cJSON_AddArrayToObject(report, "devices"), error);
    if (status == INGOT_OK)
        json_print(report);
    else
        cJSON_Delete(report);
    return status;
}
