from django.db import migrations


def create_groups(apps, schema_editor):
    """The groups that the approval's tasks are assigned to."""
    for name in ["Finance", "Legal", "Managers"]:
        apps.get_model("auth", "Group").objects.using(schema_editor.connection.alias).get_or_create(name=name)


class Migration(migrations.Migration):
    dependencies = [("auth", "0012_alter_user_first_name_max_length"), ("purchasing", "0001_initial")]
    operations = [migrations.RunPython(create_groups, migrations.RunPython.noop)]
