#include "package.h"

#include "text.h"

#include <inttypes.h>

void print_package(const ingot_model *model)
{
    const ingot_package_info *package = ingot_model_package(model);
    if (!package)
        return;
    print_line("package  format %" PRIu32 ", by %s; weights %s%s", package->format_version,
               package->producer, bytes_phrase(package->weight_bytes).text,
               package->precision == INGOT_PRECISION_F16 ? ", for f16" : "");
    const size_t inputs = ingot_model_input_count(model);
    for (size_t set = 0; set < package->input_set_count && inputs > 0; set++) {
        print_text("made for");
        for (size_t i = 0; i < inputs; i++) {
            const ingot_tensor *input = &package->input_sets[set * inputs + i];
            print_text(" %s=%s", ingot_model_input(model, i)->name,
                       shape_phrase(input->rank, input->shape, NULL).text);
        }
        print_line("%s", "");
    }
    for (size_t i = 0; i < package->fp32_node_count; i++)
        print_line("in fp32  %s", package->fp32_nodes[i]);
    const ingot_target_info *target = NULL;
    for (size_t i = 0; (target = ingot_model_package_target(model, i)); i++)
        print_line("target   %s (%s): %zu kernels in %s%s%s", target->kind, target->profile,
                   target->kernel_count, bytes_phrase(target->code_bytes).text,
                   target->has_metallib ? ", as a metallib for " : "", target->platform);
}

static void add_input_sets(cJSON *sets, const ingot_model *model)
{
    const ingot_package_info *package = ingot_model_package(model);
    const size_t inputs = ingot_model_input_count(model);
    for (size_t set = 0; set < package->input_set_count; set++) {
        cJSON *shapes = cJSON_CreateArray();
        cJSON_AddItemToArray(sets, shapes);
        for (size_t i = 0; i < inputs; i++) {
            ingot_value_info value = *ingot_model_input(model, i);
            value.rank = package->input_sets[set * inputs + i].rank;
            value.shape = package->input_sets[set * inputs + i].shape;
            json_add_value(json_append_object(shapes), &value);
        }
    }
}

void json_add_package(cJSON *report, const ingot_model *model)
{
    const ingot_package_info *package = ingot_model_package(model);
    if (!package)
        return;
    cJSON *object = cJSON_AddObjectToObject(report, "package");
    json_add_count(object, "format_version", package->format_version);
    json_add_text(object, "producer", package->producer);
    json_add_text(object, "precision", package->precision == INGOT_PRECISION_F16 ? "f16" : "model");
    json_add_count(object, "weight_bytes", package->weight_bytes);
    json_add_texts(object, "fp32_nodes", package->fp32_nodes, package->fp32_node_count);
    add_input_sets(cJSON_AddArrayToObject(object, "input_sets"), model);
    cJSON *targets = cJSON_AddArrayToObject(object, "targets");
    const ingot_target_info *target = NULL;
    for (size_t i = 0; (target = ingot_model_package_target(model, i)); i++) {
        cJSON *entry = json_append_object(targets);
        json_add_text(entry, "kind", target->kind);
        json_add_text(entry, "profile", target->profile);
        json_add_text(entry, "platform", target->platform);
        json_add_count(entry, "kernels", target->kernel_count);
        json_add_count(entry, "schedules", target->schedule_count);
        json_add_count(entry, "code_bytes", target->code_bytes);
        cJSON_AddBoolToObject(entry, "has_source", target->has_source);
        cJSON_AddBoolToObject(entry, "has_metallib", target->has_metallib);
    }
}
