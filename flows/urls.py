"""The REST API. Mount it with `path("api/flows/", include("flows.urls"))`."""

from django.urls import include, path, re_path

from flows.api import (
    actions,
    controls,
    definitions,
    incidents,
    instances,
    limits,
    messages,
    migration,
    monitoring,
    tasks,
)
from flows.api.views import NoSuchAddress

app_name = "flows"
urlpatterns = [
    path("definitions/", definitions.Definitions.as_view(), name="definitions"),
    path("definitions/validate/", definitions.Validate.as_view(), name="validate"),
    path("definitions/schema.json", definitions.FileSchema.as_view(), name="definition-schema"),
    path("definitions/<path:name>/switch/", definitions.Switch.as_view(), name="definition-switch"),
    path("definitions/<path:name>/versions/", definitions.Versions.as_view(), name="definition-versions"),
    path("definitions/<path:name>/versions/<int:version>/", definitions.Version.as_view(), name="definition-version"),
    path("definitions/<path:name>/", definitions.Definition.as_view(), name="definition"),
    path("instances/", instances.Instances.as_view(), name="instances"),
    path("instances/migrate/", migration.MigrateMatching.as_view(), name="instances-migrate"),
    path("instances/<int:id>/", instances.Instance.as_view(), name="instance"),
    path("instances/<int:id>/history/", instances.History.as_view(), name="instance-history"),
    path("instances/<int:id>/migrate/", migration.MigrateOne.as_view(), name="instance-migrate"),
    path("incidents/", incidents.Incidents.as_view(), name="incidents"),
    path("incidents/groups/", incidents.Groups.as_view(), name="incident-groups"),
    path("incidents/<int:id>/", incidents.OneIncident.as_view(), name="incident"),
    *actions.urls(),
    path("tasks/", tasks.Tasks.as_view(), name="tasks"),
    path("tasks/<int:id>/", tasks.Task.as_view(), name="task"),
    path("tasks/<int:id>/claim/", tasks.Claim.as_view(), name="task-claim"),
    path("tasks/<int:id>/release/", tasks.Release.as_view(), name="task-release"),
    path("tasks/<int:id>/complete/", tasks.Complete.as_view(), name="task-complete"),
    path("messages/", messages.Messages.as_view(), name="messages"),
    path("pauses/", controls.Pauses.as_view(), name="pauses"),
    path("pauses/resume/", controls.Resume.as_view(), name="resume"),
    path("breakers/", controls.Breakers.as_view(), name="breakers"),
    path("breakers/<path:name>/close/", controls.CloseBreaker.as_view(), name="breaker-close"),
    path("breakers/<path:name>/", controls.OneBreaker.as_view(), name="breaker"),
    path("limits/", limits.Limits.as_view(), name="limits"),
    path("health/", monitoring.Health.as_view(), name="health"),
    path("overview/", monitoring.Overview.as_view(), name="overview"),
    path("metrics/", monitoring.Metrics.as_view(), name="metrics"),
    path("engine-rest/", include("flows.camunda.urls")),
    re_path("", NoSuchAddress.as_view()),
]
