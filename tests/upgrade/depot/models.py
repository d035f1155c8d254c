from django.db import models


class Parcel(models.Model):
    name = models.CharField(max_length=40, unique=True)
    status = models.CharField(max_length=10, default="new")
    note = models.TextField(blank=True)
    code = models.IntegerField(null=True)
    due = models.DateTimeField(null=True)

    def __str__(self):
        return self.name


class Payment(models.Model):
    parcel = models.ForeignKey(Parcel, models.CASCADE)

    def __str__(self):
        return f"payment for {self.parcel}"


class Contact(models.Model):
    parcel = models.ForeignKey(Parcel, models.CASCADE)
    email = models.EmailField()
    delivery = models.CharField(max_length=100, blank=True)

    def __str__(self):
        return self.email


def pay(name):
    Payment.objects.create(parcel=Parcel.objects.get(name=name))


def save(name, **values):
    parcel = Parcel.objects.get(name=name)
    vars(parcel).update(values)
    parcel.save()
    return parcel
